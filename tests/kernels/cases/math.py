import numpy as np

from eagerfleet_proto.tensorflow import tensors
from tests.kernels.drawing import COMPLEX, FLOATS, WIDE_FLOATS, call, case, i32


@case("Abs Neg Sign Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh")
@case("Asinh Acosh Atanh Sigmoid Lgamma Digamma Floor Ceil Rint IsNan IsInf IsFinite Invert")
def unary(d):
    x = d.special(d.array())
    # Off the branch cuts, where the sign of a zero decides.
    return call(np.asarray(x + (1 + 1j) / 32, x.dtype) if x.dtype.kind == "c" else x)


case("Round Erf Erfc", types=FLOATS)(lambda d: call(d.array()))
case("Erfinv Ndtri")(lambda d: call(d.array(None, 0, 1)))
case("Igamma Igammac")(lambda d: call(*(d.array(shape, d.choice(-1, 1), 9) for shape in d.broadcastable(2))))
case("Zeta")(lambda d: call(*(d.array(shape, d.choice(0.5, 2), 6) for shape in d.broadcastable(2))))
case("Polygamma")(lambda d: call(d.indices(shape := d.shape(), 4, d.dtype), d.array(shape, 0.5, 30)))
case("LogicalNot")(lambda d: call(d.array(dtype=np.dtype(bool))))
case("Conj", types=COMPLEX)(lambda d: call(d.array()))
case("ComplexAbs Real Imag Angle")(lambda d: call(d.array(), Tout=np.finfo(d.dtype).dtype))
case("Complex")(lambda d: call(*map(d.array, d.broadcastable(2)), Tout=np.result_type(d.dtype, np.complex64)))


@case("Add AddV2 Sub Mul Div RealDiv DivNoNan MulNoNan FloorDiv FloorMod Mod Maximum Minimum")
@case("SquaredDifference Atan2 Xdivy Xlogy Xlog1py NextAfter Less LessEqual Greater GreaterEqual")
@case("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift")
def binary(d):
    first, second = d.broadcastable(2)
    return call(d.special(d.array(first)), d.array(second, d.choice(-4, 1)))


case("TruncateDiv TruncateMod")(lambda d: call(d.array((shapes := d.broadcastable(2))[0]), d.array(shapes[1], 1)))
case("Pow")(lambda d: call(*(d.array(shape, d.choice(-1, 1), 3) for shape in d.broadcastable(2))))
case("LogicalAnd LogicalOr", types=("bool",))(binary)
case("Equal NotEqual")(lambda d: call(*binary(d).inputs, incompatible_shape_error=d.flag()))
case("ApproximateEqual")(lambda d: call(x := d.array(), d.array(x.shape), tolerance=2.0))
case("AddN")(lambda d: call(*map(d.array, [d.shape()] * d.int(1, 4))))


@case("SigmoidGrad TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad")
def gradient(d):
    return call(y := d.array(d.shape(empty=False), 1), d.array(y.shape))


@case("SelectV2")
def select_v2(d):
    condition, *shapes = d.broadcastable(3)
    return call(d.array(condition, dtype=np.dtype(bool)), *map(d.array, shapes))


@case("Select")
def select(d):
    shape = d.shape()
    return call(d.array(d.choice((), shape, shape[:1]), dtype=np.dtype(bool)), d.array(shape), d.array(shape))


@case("ClipByValue")
def clip(d):
    x = d.array()
    return call(x, d.array(d.choice((), x.shape), -2, 1), d.array(d.choice((), x.shape), 1, 3))


@case("Cast", exact=True)
def cast(d):
    target = d.type(*(name for name in tensors.TYPE_NUMBERS if name not in ("resource", "variant")))
    x = d.array(None, 0 if target.kind == "u" else -4)
    return call(np.asarray(x / 3, x.dtype) if x.dtype.kind == "f" else x, DstT=target, Truncate=d.flag())


@case("Sum Prod Max Min Mean EuclideanNorm")
def reduction(d):
    x = d.array(None, -2, 2)
    axes = [d.choice(axis, axis - x.ndim) for axis in range(x.ndim) if d.flag()]
    return call(x, np.array(axes, d.index_type()), keep_dims=d.flag())


case("All Any", types=("bool",))(reduction)
case("ArgMax ArgMin")(lambda d: call(x := d.tensor(1), i32(d.axis(x)), output_type=d.index_type()))
case("L2Loss")(lambda d: call(d.array()))


@case("Cumsum Cumprod CumulativeLogsumexp")
def scan(d):
    return call(x := d.array(d.shape(1), -2, 2), i32(d.axis(x)), exclusive=d.flag(), reverse=d.flag())


case("TopKV2")(lambda d: call(x := d.tensor(1), i32(d.int(0, x.shape[-1] + 1))))
case("InTopKV2")(
    lambda d: call(d.special(d.array((4, 5), dtype=np.dtype("f4"))), d.indices(4, 6, d.dtype), d.scalar(d.int(1, 3)))
)
case("Unique UniqueWithCounts")(lambda d: call(d.array((d.int(0, 12),), 0, 1), out_idx=d.index_type()))
case("UniqueV2 UniqueWithCountsV2")(
    lambda d: call(x := d.array(d.shape(1, empty=False), 0, 0.125 if d.dtype.kind in "fV" else 1), i32([d.axis(x)]))
)
case("NthElement")(lambda d: call(x := d.tensor(1), i32(d.int(0, x.shape[-1])), reverse=d.flag()))
case("HistogramFixedWidth")(lambda d: call(d.array(), d.scalar([d.choice(-2, -2, 2), 2]), i32(d.choice(1, 2, 4, 0))))
case("ListDiff")(lambda d: call(d.array((9,), 0, 1), d.array((3,), 0, 1), out_idx=d.index_type()))
case("Bucketize")(lambda d: call(d.array(), boundaries=d.choice([-1.0, 0.0, 2.5], [1.0], [1.0, 0.0])))
case("LowerBound UpperBound")(
    lambda d: call(np.sort(d.array((2, 6)).astype(float)).astype(d.dtype), d.array((2, d.int(0, 4))))
)


@case("Bincount DenseBincount", types=("int32", "int64", *WIDE_FLOATS))
def bincount(d):
    dense = d.op == "DenseBincount"
    x = d.indices(d.shape(1, 1 + dense), 6, np.int32)
    return call(x, i32(d.int(1, 6)), d.array(d.choice((0,), x.shape)), **({"binary_output": d.flag()} if dense else {}))


@case("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax")
def unsorted_segments(d):
    x = d.array(d.shape(1), -2, 2)
    return call(x, np.asarray(d.indices(x.shape[: d.int(1, 2)], 5) - 1), i32(d.choice(4, 4, 5, 3)))


@case("SegmentSum SegmentProd SegmentMin SegmentMax SegmentMean")
def sorted_segments(d):
    return call(x := d.array(d.shape(1), -2, 2), np.sort(d.indices(len(x), 4)))


SEGMENT_FORMS = ("", "WithNumSegments", "Grad", "GradV2")


@case(*(f"SparseSegment{kind}{form}" for kind in ("Sum", "Mean", "SqrtN") for form in SEGMENT_FORMS))
def sparse_segments(d):
    x = d.tensor(1, empty=False)
    ids = np.sort(d.indices(5, len(x)))
    return call(x, d.indices(5, len(x)), ids, *([i32(6)] if d.op.endswith(SEGMENT_FORMS[1:]) else []))


@case("MatMul")
@case("_MklMatMul", reference="MatMul", types=("float32",))
def matmul(d):
    (m, k, n), a, b = d.shape(3, 3), d.flag(), d.flag()
    return call(d.array((k, m) if a else (m, k)), d.array((n, k) if b else (k, n)), transpose_a=a, transpose_b=b)


@case("BatchMatMul BatchMatMulV2")
@case("_MklBatchMatMul _MklBatchMatMulV2", reference="BatchMatMulV2", types=("float32",))
def batch_matmul(d):
    (m, k, n), a, b = d.shape(3, 3), d.flag(), d.flag()
    left, right = [d.shape(0, 2)] * 2 if d.op.endswith("Mul") else d.broadcastable(2)
    return call(d.array(left + ((k, m) if a else (m, k))), d.array(right + ((n, k) if b else (k, n))), adj_x=a, adj_y=b)


case("BatchMatMulV3", types=FLOATS + COMPLEX, spoil=False)(
    lambda d: call(*(c := batch_matmul(d)).inputs, Tout=d.dtype, **c.attrs)
)


@case("Einsum", spoil=False)
@case("_MklEinsum", reference="Einsum", types=("float32",))
def einsum(d):
    equation = d.choice("ab,bc->ac", "...ab,...bc->...ac", "aa->a", "a->aa", "abc->ca", "a,b->", "abc,cde->abde", "ab")
    sizes = dict(zip("abcde.", d.shape(6, 6, empty=False), strict=True))
    terms = equation.replace("...", ".").partition("->")[0].split(",")
    return call(*(d.array(tuple(sizes[label] for label in term)) for term in terms), equation=equation)


case("Cross")(lambda d: call(x := d.array((*d.shape(0, 2), 3)), d.array(x.shape)))
case("Diag")(lambda d: call(d.tensor(0, 2)))
case("DiagPart")(lambda d: call(d.array(d.shape(0, 2) * 2)))
case("MatrixBandPart")(lambda d: call(d.tensor(2), i32(d.int(-1, 2)), i32(d.int(-1, 2))))


@case("MatrixDiagPartV3 MatrixSetDiagV3 MatrixDiagV3")
def diagonals(d):
    x = d.tensor(2, empty=False)
    rows, columns = x.shape[-2:]
    low, high = sorted(d.int(1 - rows, columns - 1) for _ in range(2))
    count = () if low == high else (high - low + 1,)
    band = d.array((*x.shape[:-2], *count, min(rows + min(high, 0), columns - max(low, 0))))
    k, size = i32([low, high] if count else low), d.choice((rows, columns), *[(-1, -1), (rows, -1)] * (low == high))
    inputs = {
        "MatrixDiagPartV3": [x, k, d.array(())],
        "MatrixSetDiagV3": [x, band, k],
        "MatrixDiagV3": [band, k, *map(i32, size), d.array(())],
    }
    return call(*inputs[d.op], align=d.choice("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"))


def well_conditioned(d, hermitian=False):
    size = d.int(0, 4)
    x = d.array((*d.shape(0, 1), size, size), -1, 1).astype(complex if d.dtype.kind == "c" else float)
    return ((x + x.conj().swapaxes(-1, -2)) / 2 if hermitian else x) + np.diag(np.arange(size) * 4 + 6.0)


SOLVABLE = WIDE_FLOATS + COMPLEX
case("MatrixDeterminant LogMatrixDeterminant")(lambda d: call(well_conditioned(d).astype(d.dtype)))
case("MatrixInverse")(lambda d: call((well_conditioned(d) * d.choice(1, 1, 0)).astype(d.dtype), adjoint=d.flag()))
# TensorFlow leaves the upper triangle of a failed decomposition unset.
case("Cholesky", canonical=lambda x: [np.tril(x)])(
    lambda d: call(
        (well_conditioned(d, hermitian=True) * d.choice(1, 1, 1 if d.dtype.kind == "c" else -1)).astype(d.dtype)
    )
)


@case("MatrixSolve MatrixTriangularSolve")
def solve(d):
    matrix = well_conditioned(d).astype(d.dtype)
    lower = {"lower": d.flag()} if "Triangular" in d.op else {}
    return call(matrix, d.array((*matrix.shape[:-1], d.int(0, 3))), adjoint=d.flag(), **lower)


case("Lu")(lambda d: call(d.rng.permutation(well_conditioned(d), axis=-2).astype(d.dtype) * d.choice(1, 1, 0)))


@case("MatrixSolveLs", types=SOLVABLE)
def least_squares(d):
    # For a matrix without rows, TensorFlow returns memory that it never wrote.
    matrix = d.array(d.shape(2, 3, empty=False), -1, 1)
    return call(matrix, d.array((*matrix.shape[:-1], d.int(1, 3))), np.array(d.choice(0.5, 2.0, -1.0)), fast=True)


def magnitudes(*outputs):
    """The sign of each vector in a decomposition is free, and vectors that were not asked for are unset scalars."""
    return [np.abs(output) for output in outputs if output.ndim]


@case("Qr Svd", canonical=magnitudes, types=SOLVABLE, spoil=False)
def decomposition(d):
    rows = d.int(1, 4)
    x = d.array((*d.shape(0, 1), rows, rows + d.int(0, 1)), -1, 1)
    x = x + np.eye(*x.shape[-2:], dtype=d.dtype) * np.arange(4, 4 + 4 * rows, 4, d.dtype.char.lower())[:, None]
    vectors = {"compute_uv": d.flag()} if d.op == "Svd" else {}
    return call(x.swapaxes(-1, -2) if d.flag() else x, full_matrices=d.flag(), **vectors)


@case("SelfAdjointEigV2", canonical=magnitudes, types=SOLVABLE)
def eigenvalues(d):
    return call(well_conditioned(d, hermitian=True).astype(d.dtype), compute_v=d.flag())


def by_magnitude(values, vectors):
    """TensorFlow promises that order, and does not always keep it."""
    order = np.argsort(np.abs(values))
    return magnitudes(
        *(np.take_along_axis(x, order[..., None, :], -1) for x in (values[..., None, :], vectors) if x.ndim)
    )


@case("Eig", canonical=by_magnitude, types=SOLVABLE)
def general_eigenvalues(d):
    return call(well_conditioned(d).astype(d.dtype), compute_v=d.flag(), Tout=np.result_type(d.dtype, np.complex64))


case("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", types=COMPLEX)(lambda d: call(d.tensor(2, 4)))


@case("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D", types=WIDE_FLOATS)
def real_transform(d):
    rank = int(d.op[-2]) if d.op.endswith("D") else 1
    x, spectral = d.tensor(rank, 4, empty=False), np.result_type(d.dtype, np.complex64)
    source = np.fft.rfftn(x, axes=range(-rank, 0)).astype(spectral) if d.op.startswith("I") else x
    return call(source, i32(x.shape[-rank:]), Treal=d.dtype, Tcomplex=spectral)
