import numpy as np

from eagerfleet_proto.tensorflow.tensors import Shape
from tests.kernels.drawing import FLOATS, call, case, i32, i64, text

case("Identity _EagerConst Snapshot StopGradient PreventGradient DeepCopy Rank ZerosLike OnesLike")(
    lambda d: call(d.array())
)
case("Const HostConst", reference=lambda tf, value, dtype: tf.constant(value, tf.string if dtype.hasobject else dtype))(
    lambda d: call(value=d.array(), dtype=d.dtype)
)
case("IdentityN")(lambda d: call(d.array(), i32(d.shape())))
case("GuaranteeConst")(lambda d: call(d.array()))
case("PlaceholderWithDefault")(lambda d: call(d.array(), shape=Shape(None)))
case("FakeParam", canonical=lambda x: [text(x.dtype.name)])(lambda d: call(dtype=d.dtype, shape=Shape(d.shape())))
case("NoOp")(lambda d: call())
case("Timestamp", reference=lambda tf: tf.timestamp())(lambda d: call())
case("Assert")(lambda d: call(np.array(d.flag()), text(b"why"), d.array()))
case("PrintV2")(lambda d: call(text(b""), end="", output_stream=d.choice("stdout", "stderr", "nowhere")))
case("Shape Size")(lambda d: call(d.array(), out_type=d.index_type()))
case("ShapeN")(lambda d: call(d.array(), d.array(), out_type=d.index_type()))
case("Fill")(lambda d: call(np.array(d.choice(d.shape(), d.shape(), [-1]), d.index_type()), d.array(())))
case("Empty")(lambda d: call(i32(d.shape()), dtype=d.dtype, init=True))
case("Range", types=("int32", "int64", "float32", "float64"))(
    lambda d: call(d.array((), -4, 1), d.array((), 0, 9), d.array((), -1, 3))
)
case("LinSpace")(lambda d: call(d.array(()), d.array(()), i32(d.int(0, 6))))
case("ExpandDims")(lambda d: call(x := d.array(), i32(d.int(-x.ndim - 1, x.ndim + 1))))
case("Squeeze")(lambda d: call(d.array((1, *d.shape(0, 2), 1)), squeeze_dims=d.choice([], [0], [-1, 0], [1])))
case("InvertPermutation")(lambda d: call(d.choice(d.rng.permutation(5), np.array([0, 0])).astype(d.dtype)))
case("EnsureShape")(lambda d: call(x := d.array(), shape=Shape(d.choice(None, x.shape, (-1,) * x.ndim, (2,)))))
case("BroadcastTo")(lambda d: call(d.array((shapes := d.broadcastable(2))[0]), i32(np.broadcast_shapes(*shapes))))
case("BroadcastArgs BroadcastGradientArgs")(lambda d: call(*(np.array(s, d.dtype) for s in d.broadcastable(2))))
case("Tile", types=(*FLOATS, "int8", "uint8", "int32", "int64", "complex64", "bool", "string"))(
    lambda d: call(x := d.array(), d.indices(x.ndim, 4))
)
case("Pack")(lambda d: call(*map(d.array, [shape := d.shape()] * d.int(1, 3)), axis=d.int(-len(shape) - 1, len(shape))))
case("Unpack")(lambda d: call(x := d.tensor(1, empty=False), axis=(axis := d.axis(x)), num=x.shape[axis]))
case("ConcatOffset", types=("int32",))(lambda d: call(i32(d.choice(1, -1, 0)), i32([2, d.int(1, 3)]), i32([2, 5])))
case("Split")(lambda d: call(i32(d.choice(0, -1)), d.array((6, *d.shape(0, 1), 4)), num_split=d.int(1, 3)))
case("SplitV")(
    lambda d: call(d.array((*d.shape(0, 2), 6)), i64(d.choice([1, 5], [-1, 2], [0, 6], [3, 4])), i32(-1), num_split=2)
)
case("Pad")(lambda d: call(x := d.array(), d.indices((x.ndim, 2), 3)))
case("PadV2")(lambda d: call(x := d.array(), d.indices((x.ndim, 2), 3), d.array(())))
case("MirrorPad MirrorPadGrad")(
    lambda d: call(
        x := d.array((7, 6)[: d.int(1, 2)]), d.indices((x.ndim, 2), 3), mode=d.choice("REFLECT", "SYMMETRIC")
    )
)
case("ReverseV2")(lambda d: call(x := d.tensor(1), i32([d.axis(x) for _ in range(d.int(0, 2))])))
case("ReverseSequence")(lambda d: call(d.array((4, 2, 3)), d.indices(3, 6), seq_dim=0, batch_dim=2))
case("Roll")(lambda d: call(x := d.tensor(1), i32([d.int(-7, 7), 1]), i32([d.axis(x), 0])))
case("Bitcast", exact=True)(
    lambda d: call(d.array((3, d.choice(2, 4))), type=d.type("uint8", "int16", "int32", "int64"))
)
case("CheckNumerics CheckNumericsV2")(lambda d: call(d.special(d.array()), message="here"))
case("Where", types=("bool", "int8", "int64", "float32", "complex64"))(lambda d: call(d.array(None, 0, 1)))
case("UnravelIndex", types=("int32", "int64"))(
    lambda d: call(d.indices(d.shape(0, 1, empty=False), 13, d.dtype), np.array([3, 4], d.dtype))
)


@case("Reshape")
def reshape(d):
    x = d.array()
    return call(x, np.array(d.choice(x.shape[::-1], (-1,), (-1, *x.shape[1:]), (2, -1), (-1, -1)), d.index_type()))


@case("Transpose")
@case("ConjugateTranspose", types=("int32", "float32", "complex64", "complex128"))
@case("_MklTranspose", reference="Transpose", types=FLOATS)
@case("_MklConjugateTranspose", reference="ConjugateTranspose", types=("complex64",))
def transpose(d):
    return call(x := d.tensor(0, 4), d.rng.permutation(x.ndim).astype(d.index_type()))


@case("ConcatV2")
def concat(d):
    x = d.tensor(1)
    axis = d.axis(x)
    other = list(x.shape)
    other[axis] = d.int(0, 3)
    return call(x, d.array(tuple(other)), i32(axis))


@case("Slice")
def take_slice(d):
    x = d.array()
    begin = [d.int(0, size) for size in x.shape]
    return call(
        x, i32(begin), i32([d.int(-1, size - start + d.int(0, 1)) for size, start in zip(x.shape, begin, strict=True)])
    )


def strided(d, x):
    """The vectors and masks of a random index, and the shape that it selects."""
    items = [d.choice(slice(d.choice(None, -2, 1), d.choice(None, -1, 9), d.choice(1, 2, -1)), -1, 0) for _ in x.shape]
    items[d.int(0, len(items)) : d.int(0, len(items))] = d.choice([], [...], [None], [None, ...])
    spans = [
        item if isinstance(item, slice) else slice(item, item + 1, 1) if isinstance(item, int) else slice(0, 0, 1)
        for item in items
    ]
    tests = {
        "begin_mask": [span.start is None for span in spans],
        "end_mask": [span.stop is None for span in spans],
        "ellipsis_mask": [item is ... for item in items],
        "new_axis_mask": [item is None for item in items],
        "shrink_axis_mask": [isinstance(item, int) for item in items],
    }
    masks = {name: sum(bit << position for position, bit in enumerate(bits)) for name, bits in tests.items()}
    vectors = [i32([getattr(span, part) or 0 for span in spans]) for part in ("start", "stop", "step")]
    return vectors, masks, np.empty(x.shape)[tuple(items)].shape


@case("StridedSlice StridedSliceGrad")
@case("TensorStridedSliceUpdate", spoil=False)
def strided_slice(d):
    x = d.tensor(1, empty=False)
    vectors, masks, shape = strided(d, x)
    first = i32(x.shape) if d.op.endswith("Grad") else x
    return call(first, *vectors, *([] if d.op == "StridedSlice" else [d.array(shape)]), **masks)


@case("GatherV2")
def gather(d):
    x = d.tensor(1, 4, empty=False)
    axis = d.int(0, x.ndim - 1)
    batch = d.int(0, axis)
    indices = d.indices(x.shape[:batch] + d.shape(0, 2), x.shape[axis] + d.choice(0, 0, 0, 1))
    return call(x, indices, i32(d.choice(axis, axis - x.ndim)), batch_dims=batch)


def points(d, x, leading):
    depth = d.int(1, x.ndim)
    indices = np.stack([d.indices(leading, size + d.choice(*[0] * 7, 1), np.int32) for size in x.shape[:depth]], -1)
    return indices, d.array(leading + x.shape[depth:])


case("GatherNd")(lambda d: call(x := d.tensor(1, empty=False), points(d, x, d.shape(0, 2))[0]))
case("ScatterNd", spoil=False)(lambda d: call(*points(d, x := d.tensor(1, empty=False), d.shape(1, 2)), i32(x.shape)))
case("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax", spoil=False)(
    lambda d: call(x := d.tensor(1, empty=False), *points(d, x, d.shape(1, 2)))
)


@case("OneHot")
def one_hot(d):
    indices = np.asarray(d.indices(d.shape(0, 2), 5) - 1)
    return call(indices, i32(d.int(0, 4)), d.array(()), d.array(()), axis=d.int(-1, indices.ndim))


case("DynamicPartition")(
    lambda d: call(x := d.array(), d.indices(x.shape[: d.int(0, 2)], 3, np.int32), num_partitions=3)
)


@case("DynamicStitch ParallelDynamicStitch")
def stitch(d):
    order, row = i32(d.rng.permutation(7)), d.shape(0, 2)
    indices = [order[0, ...], order[1:3], order[3:].reshape(2, 2)]
    return call(*indices, *(d.array(each.shape + row) for each in indices))


@case("SparseToDense")
def sparse_to_dense(d):
    indices = np.argwhere(d.indices((3, 4), 2))[:: d.choice(1, 1, -1)]
    return call(indices, i64([3, 4]), d.array(d.choice((), (len(indices),))), d.array(()), validate_indices=d.flag())


def corners(d):
    return d.choice({}, {"align_corners": True}, {"half_pixel_centers": True})


case("ResizeNearestNeighbor ResizeNearestNeighborGrad ResizeBilinear")(
    lambda d: call(d.tensor(4, 4, empty=False), i32([d.int(1, 7), d.int(1, 7)]), **corners(d))
)
case("ResizeBilinearGrad")(
    lambda d: call(d.array((2, d.int(1, 7), 4, 3), dtype=np.dtype("f4")), d.array((2, 3, d.int(1, 7), 3)), **corners(d))
)
case("SpaceToDepth DepthToSpace")(lambda d: call(d.array((d.int(0, 2), 4, 6, 8)), block_size=d.choice(2, 2, 2, 3)))
case("SpaceToBatchND BatchToSpaceND")(
    lambda d: call(d.array((12, 3, 4, *d.shape(0, 1))), i32([2, 3]), i32([[0, 1], d.choice([1, 1], [2, 0], [0, 0])]))
)


@case("ExtractImagePatches")
def patches(d):
    window = {name: [1, d.int(1, 2), d.int(1, 3), 1] for name in ("ksizes", "strides", "rates")}
    return call(d.array((2, 5, 8, 2)), padding=d.choice("SAME", "VALID"), **window)
