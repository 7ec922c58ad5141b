"""Sparse and ragged tensors, and lookup tables."""

import numpy as np

from tests.kernels.drawing import Filled, call, case, i32, i64, made, text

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
case("SparseTensorDenseAdd", spoil=False)(lambda d: call(*sparse(d, d.flag()), d.array((4, d.choice(3, 3, 2)))))
case("SparseDenseCwiseMul SparseDenseCwiseDiv", spoil=False, **NUMBERS)(
    lambda d: call(*sparse(d), d.array(d.choice((4, 3), (4, 1), (3,), (2,)), 1))
)
case("SparseReduceSum", spoil=False, **NUMBERS)(
    lambda d: call(*sparse(d, d.flag()), i32(d.choice([0], [-1], [0, 1], [2])), keep_dims=d.flag())
)


def ragged(d):
    """The nested row splits, and the values."""
    nested_splits, count = [], d.int(1, 4)
    for _ in range(d.int(1, 2)):
        nested_splits.append(i64([0, *(d.indices(count, 3) + (np.arange(count) == 0)).cumsum()]))
        count = nested_splits[-1][-1]
    return nested_splits, d.array((count, *d.shape(0, 1, empty=False)))


case("RaggedRange")(lambda d: call(d.array((3,)), d.array(d.choice((), (3,))), d.scalar(d.choice(1, 2, -1, 0))))
case("RaggedTensorToSparse", spoil=False)(lambda d: call(*(tensor := ragged(d))[0], tensor[1]))


@case("RaggedGather", spoil=False)
def ragged_gather(d):
    nested_splits, values = ragged(d)
    indices = d.indices(d.shape(1, 2, empty=False), len(nested_splits[0]) - d.choice(1, 1, 0))
    return call(*nested_splits, values, indices, OUTPUT_RAGGED_RANK=len(nested_splits) + indices.ndim - 1)


@case("RaggedTensorToTensor", spoil=False)
def ragged_to_dense(d):
    partitions, values = ragged(d)
    shape = d.choice(-1, [*(d.choice(-1, 1, 5) for _ in range(len(partitions) + 1)), *values.shape[1:]])
    kinds = ["ROW_SPLITS"] * len(partitions)
    if d.flag():
        row_ids = [np.repeat(np.arange(len(splits) - 1), np.diff(splits)) for splits in partitions]
        partitions, kinds = [i64(len(partitions[0]) - 1), *row_ids], ["FIRST_DIM_SIZE", *["VALUE_ROWIDS"] * len(kinds)]
    return call(i64(shape), values, d.array(()), *partitions, row_partition_types=kinds)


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
