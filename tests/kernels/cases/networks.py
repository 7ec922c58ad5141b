"""Neural-network ops. A fused op is compared with the plain TensorFlow ops that it replaces."""

import numpy as np

from eagerfleet_worker.numpy_engine.kernels import Environment, KernelTable
from tests.kernels.drawing import FLOATS, call, case, i32

F32 = np.dtype("float32")
ONLY_F32 = {"types": ("float32",)}

case("Relu Relu6 Elu Selu Softplus Softsign")(lambda d: call(d.array(None, -8, 8)))
case("LeakyRelu")(lambda d: call(d.array(), alpha=0.25))
case("ReluGrad Relu6Grad EluGrad SeluGrad SoftplusGrad SoftsignGrad")(
    lambda d: call(x := d.array(), d.array(x.shape, -8, 8))
)
case("LeakyReluGrad")(lambda d: call(x := d.array(), d.array(x.shape), alpha=0.25))
case("Softmax LogSoftmax")(lambda d: call(d.array()))
case("_MklSoftmax", reference="Softmax", **ONLY_F32)(lambda d: call(d.tensor(1)))
case("SoftmaxCrossEntropyWithLogits")(lambda d: call(x := d.tensor(2, 2, empty=False), d.array(x.shape, 0, 1)))
case("SparseSoftmaxCrossEntropyWithLogits")(
    lambda d: call(x := d.tensor(2, 2), d.indices(len(x), x.shape[1] + d.int(0, 1)))
)
case("BiasAddV1")(lambda d: call(x := d.tensor(1, 4), d.array(x.shape[-1:])))
case("BiasAddGrad")(lambda d: call(d.tensor(2, 4), data_format=d.choice("NHWC", "NCHW")))
case("LRN")(lambda d: call(d.tensor(4, 4, empty=False), depth_radius=d.int(0, 3), bias=2.0, alpha=0.25, beta=0.75))
case("LRNGrad")(lambda d: call(*map(d.array, [d.shape(4, 4, empty=False)] * 3), depth_radius=d.int(0, 3), alpha=0.25))


@case("BiasAdd")
def bias_add(d):
    x, first = d.tensor(2, 4), d.flag()
    return call(x, d.array((x.shape[1 if first else -1],)), data_format="NCHW" if first else "NHWC")


def with_onednn(*ops, types=FLOATS, **options):
    """Each op, and its `_MklNative` twin."""

    def register(draw):
        for op in ops:
            case(op, types=types, **options)(draw)
            case(f"_MklNative{op}", reference=op, canonical=options.get("canonical"), **ONLY_F32)(draw)
        return draw

    return register


def geometry(d, rank, *, dilate=False, explicit=False):
    """An image's size, a window's, the result's, and the attributes that tie them together."""
    image, window = [d.int(5, 7) for _ in range(rank)], [d.int(1, 3) for _ in range(rank)]
    strides = [d.int(1, 3)] * rank if "Depthwise" in d.op else [d.int(1, 3) for _ in range(rank)]
    if rank == 3:  # Here TensorFlow shifts a window that is smaller than its stride.
        strides = list(map(min, strides, window))
    dilation = d.int(1, 2) if dilate else 1
    attrs = {"strides": [1, *strides, 1], "padding": d.choice("SAME", "VALID", *["EXPLICIT"] * explicit)}
    pads = [[d.int(0, size - 1), d.int(0, size - 1)] if attrs["padding"] == "EXPLICIT" else [0, 0] for size in window]
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *np.ravel(pads).tolist(), 0, 0]
    if dilate:
        attrs["dilations"] = [1, *[dilation] * rank, 1]
    lost = 0 if attrs["padding"] == "SAME" else (np.array(window) - 1) * dilation - np.sum(pads, 1)
    return image, window, (-((lost - np.array(image)) // strides)).tolist(), attrs


@with_onednn("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter")
@with_onednn("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2")
@with_onednn(*(f"DepthwiseConv2dNative{form}" for form in ("", "BackpropInput", "BackpropFilter")))
def convolution(d):
    rank, plain = 3 if "3D" in d.op else 2, d.op == "Conv2D"
    image, window, result, attrs = geometry(d, rank, dilate=plain, explicit=rank == 2 and not d.op.startswith("_"))
    batch, inputs, outputs, groups = d.int(1, 2), d.int(1, 3), d.int(1, 2), d.int(1, 2) if plain else 1
    x = d.array((batch, *image, inputs * groups), -1, 1)
    filters = d.array((*window, inputs, outputs * groups), -1, 1)
    dy = d.array((batch, *result, outputs * (inputs if "Depthwise" in d.op else groups)), -1, 1)
    if "BackpropInput" in d.op:
        return call(i32(x.shape), filters, dy, **attrs)
    return call(x, i32(filters.shape), dy, **attrs) if "BackpropFilter" in d.op else call(x, filters, **attrs)


def largest(x, result, attrs):
    """The forward pass, whose result the gradient is given."""
    op = "MaxPool" if len(result) == 2 else "MaxPool3D"
    return KernelTable().lookup(op).bind(attrs)(Environment(""), [x])[0]


def without_workspace(y, *_):
    return [y]


def max_pool_gradient(tf, x, y, dy, _workspace, **attrs):
    plain = tf.raw_ops.MaxPoolGrad if len(x.shape) == 4 else tf.raw_ops.MaxPool3DGrad
    return plain(orig_input=x, orig_output=y, grad=dy, **attrs)


@with_onednn("MaxPool", canonical=without_workspace)
@with_onednn("AvgPool")
@with_onednn("AvgPoolGrad", spoil=False)
@with_onednn("MaxPool3D", canonical=without_workspace, **ONLY_F32)
@with_onednn("AvgPool3D", "AvgPool3DGrad", spoil=False, **ONLY_F32)
@case("MaxPoolV2 MaxPoolGradV2 MaxPoolGrad", types=FLOATS)
@case("MaxPool3DGrad", **ONLY_F32)
@case("_MklNativeMaxPoolGrad _MklNativeMaxPool3DGrad", reference=max_pool_gradient, **ONLY_F32)
def pooling(d):
    image, window, result, attrs = geometry(d, 3 if "3D" in d.op else 2)
    attrs["ksize"] = [1, *window, 1]
    x, dy = d.array((2, *image, 2)), d.array((2, *result, 2))
    if d.op == "_MklNativeMaxPool3DGrad":  # Its reference gives the gradient to all ties, and oneDNN to the first.
        x = d.rng.permutation(x.size).reshape(x.shape).astype(d.dtype)
    inputs = [x] if "Grad" not in d.op else [i32(x.shape), dy] if "Avg" in d.op else [x, largest(x, result, attrs), dy]
    if d.op.startswith("_MklNativeMax") and "Grad" in d.op:
        inputs.append(np.zeros(0, np.uint8))
    if d.op.endswith("V2"):
        inputs += [i32(attrs.pop("ksize")), i32(attrs.pop("strides"))]
    return call(*inputs, **attrs)


def without_reserves(*outputs):
    return outputs[:3]


def normalization_inputs(d):
    training = d.flag()
    first = d.flag() and (training or "Grad" not in d.op)
    x = d.array(d.shape(4, 4, empty=False))
    statistics = [d.array((x.shape[1 if first else 3],), 1, 2, F32) for _ in range(4)]
    return x, statistics, {"is_training": training, "epsilon": 0.01, "data_format": "NCHW" if first else "NHWC"}


@with_onednn("FusedBatchNorm", canonical=without_reserves, **ONLY_F32)
@with_onednn("FusedBatchNormV2", "FusedBatchNormV3", canonical=without_reserves, types=FLOATS[:3])
def batch_norm(d):
    x, statistics, attrs = normalization_inputs(d)
    return call(x, *statistics, exponential_avg_factor=d.choice(1.0, 0.25), **attrs)


@with_onednn("FusedBatchNormGrad", canonical=without_reserves, **ONLY_F32)
@with_onednn("FusedBatchNormGradV2", "FusedBatchNormGradV3", canonical=without_reserves, types=FLOATS[:3])
def batch_norm_gradient(d):
    x, statistics, attrs = normalization_inputs(d)
    return call(d.array(x.shape), x, *statistics[: 4 if d.op.endswith("V3") else 3], **attrs)


def then(tf, x, args, fused_ops):
    args = list(args)
    steps = {
        "BiasAdd": lambda x: x + args.pop(0),
        "Add": lambda x: x + args.pop(0),
        "Mul": lambda x: x * args.pop(0),
        "FusedBatchNorm": lambda x: tf.nn.batch_normalization(x, args[2], args[3], args[1], args[0], 1e-4),
        "GeluExact": tf.nn.gelu,
        "GeluApproximate": lambda x: tf.nn.gelu(x, approximate=True),
        "_MklSwish": tf.nn.silu,
        "_FusedHardSwish": lambda x: x * tf.nn.relu6(x + 3) / 6,
        "LeakyRelu": tf.nn.leaky_relu,
    }
    for name in fused_ops:
        x = steps[name](x) if name in steps else getattr(tf.nn, name.lower())(x)
    return x


def fused(op, plain, draw, **fixed):
    """`plain` runs the first step, on the first two inputs."""

    def reference(tf, a, b, *args, fused_ops, **attrs):
        attrs = {name: value for name, value in attrs.items() if name not in ("num_args", "TArgs", "num_host_args")}
        return then(tf, plain(tf, a, b, **attrs), args, fused_ops)

    @case(op, reference=reference, **ONLY_F32)
    def draw_fused(d):
        first = draw(d)
        activation = d.choice("Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid", "GeluExact", "GeluApproximate")
        options = [
            ["BiasAdd"],
            ["BiasAdd", activation],
            ["BiasAdd", "Add", "_MklSwish"],
            ["BiasAdd", "_FusedHardSwish"],
        ]
        steps = fixed.get("steps") or d.choice(*options, *[["FusedBatchNorm", activation]] * ("Conv2" in op))
        *_, inputs, outputs = first.inputs[1].shape
        count = sum({"BiasAdd": 1, "Add": 1, "Mul": 1, "FusedBatchNorm": 4}.get(step, 0) for step in steps)
        args = [d.array((outputs * (inputs if "Depthwise" in op else 1),), 1, 2) for _ in range(count)]
        listed = {"TArgs": [F32] * count, "num_host_args": 0} if op.endswith("Conv2D") else {}
        return call(*first.inputs, *args, fused_ops=steps, num_args=count, **listed, **first.attrs)


def product(d):
    return call(d.array((3, 4), -1, 1), d.array((4, 2), -1, 1))


for _prefix in ("_Fused", "_MklNativeFused"):
    fused(f"{_prefix}MatMul", lambda tf, a, b: a @ b, product)
    for _plain in ("Conv2D", "Conv3D", "DepthwiseConv2dNative"):

        def _convolve(tf, x, filters, op=_plain, **attrs):
            return getattr(tf.raw_ops, op)(input=x, filter=filters, **attrs)

        fused(_prefix + _plain, _convolve, convolution)
fused("_MklFusedBatchMatMulV2", lambda tf, a, b: a @ b, product, steps=["Mul", "Add"])

VALID = {"strides": [1, 1, 2, 1], "padding": "VALID"}
MARGINS = i32([[0, 0], [1, 2], [0, 1], [0, 0]])


def conv(tf, x, filters):
    return tf.nn.conv2d(x, filters, **VALID)


def images_and_filters(d):
    return d.array((2, 5, 6, 3)), d.array((2, 2, 3, 4))


def norm(tf, x, axes, scale, offset):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keepdims=True), offset, scale, 0.01)


def batch_norm_with_relu(tf, x, scale, offset, mean, variance, *side, num_side_inputs, activation_mode, **attrs):
    y, *statistics = tf.raw_ops.FusedBatchNormV3(x=x, scale=scale, offset=offset, mean=mean, variance=variance, **attrs)
    return tf.nn.relu(sum(side, y)), *statistics


@case(
    "_FusedBatchNormEx _MklNativeFusedBatchNormEx",
    reference=batch_norm_with_relu,
    canonical=without_reserves,
    **ONLY_F32,
)
def extended_batch_norm(d):
    x, statistics, attrs = normalization_inputs(d)
    side = [d.array(x.shape)] * d.int(0, 1)
    return call(x, *statistics, *side, num_side_inputs=len(side), activation_mode="Relu", **attrs)


# For each op: the plain ops that it stands for, and a call of it.
REWRITES = {
    "_MklSwish": (lambda tf, x: tf.nn.silu(x), lambda d: call(d.array())),
    "_MklFusedMish": (lambda tf, x: x * tf.tanh(tf.nn.softplus(x)), lambda d: call(d.array())),
    "_UnaryOpsComposition": (
        lambda tf, x, **_: tf.sqrt(tf.nn.relu(-x)),
        lambda d: call(d.array(), op_names=["Neg", "Relu", "Sqrt"]),
    ),
    "_MklLayerNorm": (
        lambda tf, x, scale, offset, **_: norm(tf, x, [-1], scale, offset),
        lambda d: call(d.array((2, 3, 4)), d.array((4,)), d.array((4,)), epsilon=0.01),
    ),
    "_MklFusedInstanceNorm": (
        lambda tf, x, scale, offset, **_: tf.nn.relu(norm(tf, x, [1, 2], scale, offset)),
        lambda d: call(
            d.array((2, 3, 3, 4)), d.array((4,)), d.array((4,)), epsilon=0.01, reduction_axes=[1, 2], fused_ops=["Relu"]
        ),
    ),
    "_MklNativeConv2DWithBias": (
        lambda tf, x, filters, bias, **_: conv(tf, x, filters) + bias,
        lambda d: call(*images_and_filters(d), d.array((4,)), **VALID),
    ),
    "_MklNativePadWithConv2D": (
        lambda tf, x, filters, margins, **_: conv(tf, tf.pad(x, margins), filters),
        lambda d: call(*images_and_filters(d), MARGINS, **VALID),
    ),
    "_MklNativePadWithFusedConv2D": (
        lambda tf, x, filters, bias, margins, **_: tf.nn.relu(conv(tf, tf.pad(x, margins), filters) + bias),
        lambda d: call(*images_and_filters(d), d.array((4,)), MARGINS, fused_ops=["BiasAdd", "Relu"], **VALID),
    ),
    "_MklNativeConv2DBackpropFilterWithBias": (
        lambda tf, x, sizes, dy, **_: (
            tf.raw_ops.Conv2DBackpropFilter(input=x, filter_sizes=sizes, out_backprop=dy, **VALID),
            tf.reduce_sum(dy, [0, 1, 2]),
        ),
        lambda d: call(d.array((2, 5, 6, 3)), i32([2, 2, 3, 4]), d.array((2, 4, 3, 4)), **VALID),
    ),
}
for _op, (_reference, _call) in REWRITES.items():
    case(_op, reference=_reference, **ONLY_F32)(_call)
