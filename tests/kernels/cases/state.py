"""Variables, optimizers, random numbers and lists."""

import numpy as np

from eagerfleet_proto.tensorflow.signatures import signature_of
from eagerfleet_proto.tensorflow.tensors import Shape
from eagerfleet_worker.numpy_engine.kernels import ANONYMOUS, KernelTable
from tests.kernels.cases.arrays import points, strided
from tests.kernels.drawing import FLOATS, WIDE_FLOATS, Var, call, case, i32, i64, made


def variable_or_none(d):
    never_assigned = made("VarHandleOp", dtype=d.dtype, shape=Shape(()), shared_name="never assigned")
    return d.choice(Var(d.array()), Var(d.array()), never_assigned)


case("VarHandleOp")(lambda d: call(dtype=d.dtype, shape=Shape(d.shape()), shared_name=ANONYMOUS))
case("ReadVariableOp")(lambda d: call(variable_or_none(d), dtype=d.choice(d.dtype, d.dtype, np.dtype("f4"))))
case("_ReadVariablesOp")(lambda d: call(Var(d.array()), Var(i32(3)), dtypes=[d.dtype, np.dtype("i4")]))
case("VarIsInitializedOp VariableShape DisableCopyOnRead")(lambda d: call(variable_or_none(d)))
case("DestroyResourceOp")(
    lambda d: call(
        made("VarHandleOp", dtype=d.dtype, shape=Shape(()), shared_name="gone"), ignore_lookup_error=d.flag()
    )
)
case("AssignVariableOp")(lambda d: call(Var(x := d.array()), d.array(d.choice(x.shape, (2,))), validate_shape=d.flag()))
case("AssignAddVariableOp AssignSubVariableOp")(lambda d: call(Var(x := d.array()), d.array(x.shape)))
case("ResourceGatherNd")(
    lambda d: call(Var(x := d.tensor(1, empty=False)), points(d, x, d.shape(0, 2))[0], dtype=d.dtype)
)
case(*(f"ResourceScatterNd{name}" for name in ("Update", "Add", "Sub", "Min", "Max")), spoil=False)(
    lambda d: call(Var(x := d.tensor(1, empty=False)), *points(d, x, d.shape(1, 2)))
)


@case("ResourceGather", spoil=False)
def gather(d):
    x = d.tensor(1, empty=False)
    batch = d.int(0, x.ndim - 1)
    return call(Var(x), d.indices(x.shape[:batch] + d.shape(0, 2), x.shape[batch]), dtype=d.dtype, batch_dims=batch)


@case(*(f"ResourceScatter{name}" for name in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")), spoil=False)
def scatter(d):
    x = d.tensor(1, empty=False)
    indices = d.indices(d.shape(0, 2), len(x) + d.choice(0, 0, 0, 1))
    return call(Var(x), indices, d.array(d.choice((), *[indices.shape + x.shape[1:]] * 3), 1, 2))


@case("ResourceStridedSliceAssign", spoil=False)
def assign_slice(d):
    vectors, masks, shape = strided(d, x := d.tensor(1, empty=False))
    return call(Var(x), *vectors, d.array(shape), **masks)


@case(*(op for op in KernelTable().names() if "Apply" in op), types=FLOATS)
def optimizer_step(d):
    signature, shape = signature_of(d.op), d.shape(1, empty=False)
    indices = d.indices(d.int(0, 4), shape[0]) if "Sparse" in d.op else None

    def draw(argument):
        if argument.type == "resource":
            return Var(d.array(shape, *{"var": (-2, 2), "mg": (0, 0.5)}.get(argument.name, (2, 3))))
        if argument.name in ("grad", "delta"):
            return d.array(shape if indices is None else indices.shape + shape[1:], -1, 1)
        if argument.name == "lr_power":
            return d.scalar(d.choice(-0.5, -0.25))
        return indices if argument.name == "indices" else d.array((), 0.25, 0.75)

    flags = {name: d.flag() for name, attribute in signature.attrs.items() if attribute.kind == "bool"}
    return call(*map(draw, signature.inputs), **flags)


def stream(d):
    """The inputs and attributes that tell this op where its bits come from."""
    if d.op.endswith(("V2", "StatelessShuffle")):
        words = d.rng.integers(0, 2**64, 3, np.uint64)
        words[1] = d.choice(words[1], 2**64 - 2)
        return [words[:1], words[1:], i32(d.choice(1, 3))], {}
    if d.op.startswith("Stateless"):
        return [d.rng.integers(-(2**31), 2**31, 2).astype(d.index_type())], {}
    return [], {"seed": d.int(1, 2**40), "seed2": d.int(-(2**40), 2**40)}


@case("StatelessRandomUniform StatelessRandomUniformV2", exact=True)
@case("StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2")
@case("StatelessRandomNormal StatelessRandomNormalV2 StatelessTruncatedNormal StatelessTruncatedNormalV2")
@case("RandomUniform", exact=True)
@case("RandomStandardNormal TruncatedNormal")
def distribution(d):
    inputs, attrs = stream(d)
    return call(i32(d.choice(d.shape(), (41, 7))), *inputs, dtype=d.dtype, **attrs)


@case("RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2", types=("int32", "int64"))
def uniform_int(d):
    inputs, attrs = stream(d)
    limits = d.choice((-3, 9), (0, 1), (np.iinfo(d.dtype).min, np.iinfo(d.dtype).max), (4, 4))
    return call(i32(d.shape(empty=False)), *inputs, *map(d.scalar, limits), **attrs)


def moments(samples):
    wide = samples.astype(float)
    return [samples[:0], i64(samples.shape), wide.mean(0), wide.std(0)]


@case("RandomGamma StatelessRandomGammaV2 StatelessRandomGammaV3", canonical=moments, tolerance=0.04, spoil=False)
@case("RandomPoissonV2 StatelessRandomPoisson StatelessRandomBinomial", canonical=moments, tolerance=0.04, spoil=False)
def law(d):
    key = [d.rng.integers(0, 2**63, 1, np.uint64), d.rng.integers(0, 2**63, 2, np.uint64), i32(1)]
    seed = key if d.op.endswith("V3") else [i64([d.int(-9, 9), 5])]
    parameters = [d.array((2,), 0.5, 20, None if "Gamma" in d.op else np.dtype(np.float32))]
    if "Binomial" in d.op:
        parameters = [np.ceil(parameters[0]), np.float32([0.25, 0.9])]
    attrs = {} if "Gamma" in d.op else {"dtype": d.dtype}
    if d.op.startswith("Random"):
        return call(i32([20_000]), *parameters, seed=d.int(1, 99), seed2=d.int(1, 99), **attrs)
    return call(i32([20_000, 2]), *seed, *parameters, **attrs)


case("RandomShuffle StatelessShuffle")(lambda d: call(d.array(), *(source := stream(d))[0], **source[1]))
case("Multinomial StatelessMultinomial", types=WIDE_FLOATS)(
    lambda d: call(d.array((d.int(0, 3), 4)), i32(d.int(0, 6)), *(source := stream(d))[0], **source[1])
)
case("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg")(lambda d: call(*stream(d)[0]))
case("StatelessRandomGetAlg")(lambda d: call())
case("RngReadAndSkip")(
    lambda d: call(
        Var(i64([d.choice(-5, 7), d.int(-9, 9), 3])), i32(d.choice(1, 1, 9)), np.array(d.int(0, 99), np.uint64)
    )
)

ROW = i32([2])
LIST_TYPES = {"types": ("float32", "bfloat16", "int64", "string", "bool"), "spoil": False}


def a_list(d):
    known = d.choice(ROW, i32(-1), i32([-1]))
    return d.choice(
        made("TensorListFromTensor", d.array((3, 2)), known),
        made("TensorListScatterV2", d.array((2, 2)), i32([2, 0]), known, i32(4)),
        made("TensorListReserve", known, i32(3), element_dtype=d.dtype),
        made("EmptyTensorList", known, i32(d.choice(-1, 0)), element_dtype=d.dtype),
    )


def row(d):
    return d.array(d.choice((2,), (2,), (3,)))


LIST_CALLS = {
    "EmptyTensorList": lambda d: call(d.choice(ROW, i32(-1), i32(-2)), i32(d.int(-1, 3)), element_dtype=d.dtype),
    "TensorListReserve": lambda d: call(ROW, i32(d.int(-1, 3)), element_dtype=d.dtype),
    "TensorListFromTensor": lambda d: call(d.array(), d.choice(ROW, i32(-1))),
    "TensorListLength": lambda d: call(a_list(d)),
    "TensorListElementShape": lambda d: call(a_list(d), shape_type=d.index_type()),
    "TensorListPushBack": lambda d: call(a_list(d), row(d)),
    "TensorListPopBack": lambda d: call(a_list(d), d.choice(ROW, i32(-1)), element_dtype=d.dtype),
    "TensorListGetItem": lambda d: call(a_list(d), i32(d.int(0, 3)), d.choice(ROW, i32(-1)), element_dtype=d.dtype),
    "TensorListSetItem": lambda d: call(a_list(d), i32(d.int(0, 4)), row(d), resize_if_index_out_of_bounds=d.flag()),
    "TensorListResize": lambda d: call(a_list(d), i32(d.int(-1, 5))),
    "TensorListStack": lambda d: call(
        a_list(d), d.choice(ROW, i32(-1)), element_dtype=d.dtype, num_elements=d.choice(-1, 3)
    ),
    "TensorListGather": lambda d: call(a_list(d), d.indices(d.int(0, 3), 3, np.int32), ROW, element_dtype=d.dtype),
    "TensorListScatterV2": lambda d: call(d.array((2, 2)), i32([3, 1]), ROW, i32(d.choice(-1, 2, 5))),
    "TensorListScatterIntoExistingList": lambda d: call(
        a_list(d), d.array((5, 2)), i32(d.rng.permutation(d.choice(5, 5, 4)))
    ),
    "TensorListConcatV2": lambda d: call(a_list(d), ROW, i64([]), element_dtype=d.dtype),
    "TensorListSplit": lambda d: call(d.array((4, 2)), i32([-1, 2]), i64(d.choice([1, 3], [0, 4], [2, 3]))),
}
for _op, _draw in LIST_CALLS.items():
    case(_op, **LIST_TYPES)(_draw)


def an_optional(d):
    return d.choice(made("OptionalNone"), *[made("OptionalFromValue", row(d))] * 2)


case("OptionalNone")(lambda d: call())
case("OptionalFromValue", **LIST_TYPES)(lambda d: call(d.array(), i32(1)))
case("OptionalHasValue")(lambda d: call(an_optional(d)))
case("OptionalGetValue", **LIST_TYPES)(
    lambda d: call(an_optional(d), output_types=[d.dtype], output_shapes=[Shape(d.choice(None, (2,)))])
)
