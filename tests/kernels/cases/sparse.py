"""Sparse tensors and lookup tables."""

import numpy as np

from tests.kernels.drawing import Filled, call, case, i64, made, text

NUMBERS = {"types": ("float16", "float32", "float64", "complex64")}


def sparse(d, shuffled=False):
    indices = np.argwhere(d.indices((4, 3), 3) == 0)
    return d.rng.permutation(indices) if shuffled else indices, d.array((len(indices),)), i64([4, 3])


@case("SparseTensorDenseMatMul", spoil=False, **NUMBERS)
def matmul(d):
    a, b = d.flag(), d.flag()
    return call(*sparse(d), d.array((4 if a else d.choice(3, 3, 2), 2)[:: -1 if b else 1]), adjoint_a=a, adjoint_b=b)


case("SparseReorder", spoil=False)(lambda d: call(*sparse(d, shuffled=True)))
case("SparseReshape", spoil=False)(lambda d: call(*sparse(d)[::2], i64(d.choice([2, -1, 2], [12], [6, 2], [5, -1]))))
case("SparseFillEmptyRows", spoil=False)(lambda d: call(*sparse(d, d.flag()), d.array(())))
case("SparseFillEmptyRowsGrad", spoil=False, **NUMBERS)(lambda d: call(d.rng.permutation(6)[:4], d.array((6,))))

TABLES = {"types": ("int64", "float32", "string"), "spoil": False}
KEYS = text([b"a", b"", b"z\0"])


def empty_table(d):
    return made("AnonymousHashTable", key_dtype=KEYS.dtype, value_dtype=d.dtype)


def table(d):
    return Filled(empty_table(d), made("LookupTableImportV2", KEYS, d.array((3,))))


def by_key(keys, values):
    order = np.argsort(keys)
    return [keys[order], values[order]]


case("AnonymousHashTable HashTableV2", **TABLES)(lambda d: call(**empty_table(d).attrs))
case("LookupTableImportV2 InitializeTableV2", **TABLES)(
    lambda d: call(empty_table(d), d.choice(KEYS, KEYS, KEYS[[0, 0, 1]]), d.array((d.choice(3, 3, 2),)))
)
case("LookupTableFindV2", **TABLES)(
    lambda d: call(d.choice(*[table(d)] * 3, empty_table(d)), d.array(dtype=KEYS.dtype), d.array(()))
)
case("LookupTableSizeV2", **TABLES)(lambda d: call(d.choice(table(d), empty_table(d))))
case("LookupTableExportV2", canonical=by_key, **TABLES)(lambda d: call(table(d), Tkeys=KEYS.dtype, Tvalues=d.dtype))
