"""Single calls at the edges of ops' domains, where random calls seldom go. Small results must agree in their digits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from eagerfleet_proto.status import StatusError
from eagerfleet_worker.numpy_engine.kernels import denormals
from tests.kernels.comparing import Ours, Theirs
from tests.kernels.drawing import Filled, Var, i32, i64, made, text

NAN, INF = np.nan, np.inf
FLOAT, INT = np.dtype(np.float32), np.dtype(np.int32)


def f32(value):
    return np.array(value, np.float32)


def f64(value):
    return np.array(value, np.float64)


def c64(value):
    return np.array(value, np.complex64)


def words(*items):
    return text([item.encode() if isinstance(item, str) else item for item in items])


def numbers():
    yield made("Mul", f32([1e-20, 1e-40]), f32([1e-20, 1e20]))
    yield made("Greater", f32([1e-40, -1e-40]), f32(0))
    yield made("Exp", f64([-710, -740]))
    yield made("Cast", f64([1e-40, 1e-310]), DstT=FLOAT)
    yield made("Cast", f32([1e-6, 6e-8]), DstT=np.dtype(np.float16))
    yield made("Cast", np.array([1e-6, 6e-8], np.float16), DstT=FLOAT)
    yield made("Identity", f32([1e-40]))
    yield made("NextAfter", f32([0, 1]), f32([1, 2]))
    for op in ("SqrtGrad", "RsqrtGrad", "ReciprocalGrad", "InvGrad"):
        yield made(op, f32([0, INF, 1e30, NAN, 2] * 4), f32([0, 0, 0, 0, 1] * 4))
    yield made("Erfinv", f32([-2, -1, 1, 3, 0.5]))
    yield made("Ndtri", f64([-1, 0, 1, 2, 1e-300]))
    yield made("Log1p", c64([1e-10, -1e-10 + 1e-10j, 3 + 4j, -2]))
    yield made("Xlog1py", c64([2]), c64([1e-10]))
    yield made("Expm1", c64([1e-10, 1e-10j]))
    for op in ("Igamma", "Igammac"):
        yield made(op, f64([1e5, 1e5, 1e5, 4e4, 1e4]), f64([1e5, 1.01e5, 0.99e5, 4e4 - 1, 1e4]))
    yield made("Digamma", f64([1e-10, -0.5, 1e10]))
    yield made("Polygamma", f64([1, 2, 30]), f64([1e4, 1e-3, 2]))
    yield made("Softplus", f32([-80, -20, 100]))
    yield made("Pow", i32([2, 0, -1]), i32([-1, 0, 3]))
    yield made("FloorMod", f32([-1e-9, 5, 0]), f32([1, -INF, -1]))
    yield made("Range", f32(0), f32(0.3), f32(0.1))
    yield made("Range", i32(-(2**31)), i32(2**31 - 1), i32(2**30))
    yield made("LinSpace", f32(1), f32(INF), i32(3))
    yield made("LinSpace", f32(3), f32(5), i32(1))


def sums():
    tall = np.full((1 << 19, 2), 0.1, np.float32)
    yield made("Sum", made("Transpose", tall, i32([1, 0])), i32(1))
    yield made("Mean", i32([2**31 - 1] * 3), i32(0))
    yield made("Mean", np.full(300, 200, np.uint8), i32(0))
    yield made("Mean", i32([-7, 0]), i32(0))
    yield made("Sum", i32([[1, 2]]), i32([1, -1]))
    yield made("Max", f32([1, NAN, 2]), i32(0))
    yield made("CumulativeLogsumexp", f32([-INF, -INF, 1, INF]), i32(0))
    yield made("SegmentMean", np.full(200, 0, np.int8), np.zeros(200, np.int32))
    yield made("SegmentMean", np.ones(256, np.float16), np.zeros(256, np.int32))


def orders():
    yield made("TopKV2", f32([0.0, -0.0, 0.0, 1]), i32(4))
    yield made("ArgMax", f32([NAN, -INF]), i32(0))
    yield made("ArgMin", np.array([True, False, False]), i32(0))
    yield made("Unique", f32([0.0, -0.0, NAN, NAN, 1]))
    yield made("Unique", words("a", "a\0", "a"))
    yield made("ListDiff", words("a", "a\0", "b"), words("a"))
    yield made("Bucketize", f32([0.1, 0.7, NAN]), boundaries=[0.1, 0.7])
    yield made("Bucketize", f64([0.1, 0.7]), boundaries=[0.1, 0.7])
    yield made("Bucketize", i32([0, 1, 16777217]), boundaries=[0.5, 16777218.0])
    yield made("HistogramFixedWidth", f32([0.1, 0.2, 0.3, 0.6, 0.7, INF, -INF]), f32([0, 1]), i32(10))
    yield made("HistogramFixedWidth", i32([0, 3, 7, 10]), i32([0, 10]), i32(3))
    yield made("InTopKV2", f32([[1, 1, 1], [1, INF, 0]]), i32([2, 0]), i32(1))
    yield made("LowerBound", f32([[1, 2]]), f32([[NAN, INF]]))
    yield made("UpperBound", f32([[1, 2]]), f32([[NAN, INF]]))
    yield made("DenseBincount", i32([]), i32(0), f32([]))


def poles_and_ties():
    yield made("ResourceScatterDiv", Var(f32([1, 2])), i32([0]), f32([0]))
    yield made("SparseDenseCwiseDiv", i64([[0]]), f32([1]), i64([2]), f32([0, 1]))
    slots = [Var(f32([1])) for _ in range(3)]
    yield made("ResourceSparseApplyFtrl", *slots, f32([NAN]), i32([0]), *map(f32, (0.5, 0.1, 0.1, -0.5)))
    window = {"ksize": [1, 1, 2, 1], "strides": [1, 1, 2, 1], "padding": "VALID"}
    image = f32([1, 2]).reshape(1, 1, 2, 1)
    yield made("MaxPoolGrad", image, image[:, :, 1:], f32(INF).reshape(1, 1, 1, 1), **window)
    window = {"ksize": [1, 1, 1, 2, 1], "strides": [1, 1, 1, 2, 1], "padding": "VALID"}
    flat = np.ones((1, 1, 1, 2, 1), np.float32)
    yield made("MaxPool3DGrad", flat, flat[:, :, :, :1], flat[:, :, :, :1], **window)


def strings():
    for written in (
        "0x2A",
        "-0x1.8",
        "0X1p-2",
        " 1.5 ",
        "1e",
        "+-1",
        "1e999",
        "-nan",
        "infinity",
        "1 2",
        "",
        "0x",
        "1\0",
    ):
        yield made("StringToNumber", words(written))
    for written in (" 7 ", "+7", "0x10", "007", "1_0", "- 1", "1e3", "2147483648"):
        yield made("StringToNumber", words(written), out_type=INT)
    yield made("AsString", f32([INF, -INF, NAN, -0.0, 2.5]), width=6, fill="0")
    yield made("AsString", f32([np.copysign(NAN, -1), 1e20]), shortest=True)
    yield made("AsString", np.array([True]), width=6)
    yield made("AsString", np.array([200], np.uint8), fill="+")
    yield made("AsString", words("ab"), width=4, fill="-")
    yield made("AsString", words("ab"), width=4, fill="0")
    for separator in ("", " ", "ab"):
        for most in (-1, 0, 1, 2):
            lines = words("", " ", " a  b c ", "abab", "a\x0bb\x1cc", "x ")
            yield made("StringSplitV2", lines, text(separator.encode()), maxsplit=most)
    yield made("StringUpper", words("straße ǆ ŉ"), encoding="utf-8")
    yield made("StringLower", words("ΟΔΟΣ İ"), encoding="utf-8")
    yield made("StringStrip", words("\x0b a\x0c", "\0a\0"))
    yield made("StringLength", words(b"\xff\x80a", "é€"), unit="UTF8_CHAR")
    yield made("Substr", words("héllo"), i32(-2), i32(5), unit="UTF8_CHAR")
    yield made("Substr", words("abc"), i32(3), i32(1), unit="UTF8_CHAR")
    yield made("Substr", words("abc"), i32(3), i32(1))
    for pattern in ("a$\n", "a.", r"a\s", "(?i)A", "a{,2}", r"(?=a)a", r"(a)\1", r"a\z", "[^b]", "a++", r"\x{61}"):
        yield made("StaticRegexFullMatch", words("a\n", "a\x0b", "é", "a", "aa", "a{,2}", b"\xff"), pattern=pattern)
    for encoded in ("YQ=", "Y", "YQ==YQ==", "YR", "===="):
        yield made("DecodeBase64", words(encoded))
    yield made("DecodeRaw", words(bytes(range(1, 9))), out_type=np.dtype(np.complex64), little_endian=False)
    yield made("DecodeRaw", words("", ""), out_type=INT)
    yield made("ReduceJoin", words("a", "b", "c", "d").reshape(2, 2), i32([]))
    yield made("StringFormat", f32([1e-5, 1e10, 0.1, NAN]), f64(1 / 3), np.array([True]), template="%s %s %s")
    yield made("StringFormat", np.zeros((0, 2), np.int32), i32(range(9)), template="%s %s", summarize=-1)


def arrangements():
    cube = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    yield made("Roll", cube, i32([1, 1]), i32([1, -2]))
    yield made("GatherV2", cube, i32([[1], [0]]), i32(2), batch_dims=-1)
    yield made("GatherV2", cube, i32([[1], [0]]), i32(0), batch_dims=-1)
    yield made("OneHot", np.array([255, 1], np.uint8), i32(300), i32(1), i32(0))
    yield made("Transpose", cube, i32([-1, 0, 1]))
    yield made("ReverseV2", cube, i32([0, -3]))
    yield made("DynamicStitch", i32([0, 0]), i32([0, 1]), i32([1, 2]), i32([3, 4]))
    yield made("ScatterNd", i32([[0], [0]]), np.array([True, True]), i32([2]))
    yield made("ScatterNd", np.zeros((0, 1), np.int32), f32([]), i32([0]))
    yield made("GatherNd", np.zeros((0, 3), np.int32), np.zeros((0, 2), np.int32))
    yield made("Where", f32([NAN, -0.0, 1]))
    yield made("BroadcastGradientArgs", i32([1, 3]), i32([3]))
    yield made("MatrixDeterminant", np.zeros((2, 0, 0), np.float32))
    yield made("MatrixInverse", f32([[1, 2], [2, 4]]))
    yield made("LogMatrixDeterminant", f32([[1, 2], [2, 4]]))
    yield made("Einsum", i32([[1, 2], [3, 4]]), equation=" ii -> i ")


def resources():
    for values in (f32([]), f32([NAN])):
        table = made("AnonymousHashTable", key_dtype=np.dtype(np.int64), value_dtype=FLOAT)
        filled = Filled(table, made("LookupTableImportV2", np.arange(len(values)), values))
        yield made("LookupTableFindV2", filled, i64([0]), f32(-1))
    for shape in (i32(-1), i32([-1]), i32([2])):
        reserved = made("TensorListReserve", shape, i32(3), element_dtype=FLOAT)
        one = made("TensorListSetItem", reserved, i32(1), f32([1, 2]))
        two = made("TensorListSetItem", one, i32(2), f32([3, 4, 5][: 2 if shape.max() > 0 else 3]))
        for source in (reserved, one, two):
            for leading in ([], [1, 2, 3], [4]):
                yield made("TensorListConcatV2", source, shape, i64(leading), element_dtype=FLOAT)
        yield made("TensorListGather", two, i32([0, 1]), shape, element_dtype=FLOAT)
        yield made("TensorListGather", two, i32([0, 2]), shape, element_dtype=FLOAT)
        yield made("TensorListGetItem", two, i32(0), shape, element_dtype=FLOAT)
    yield made("StatelessRandomPoisson", i32([2]), i32([1, 2]), f32([0, INF]), dtype=FLOAT)
    yield made("StatelessMultinomial", f32([[-1e30, 0, -INF]]), i32(4), i32([1, 2]))
    yield made("StatelessRandomBinomial", i32([2]), i32([1, 2]), f32([5, 5]), f32([0, 1]), dtype=INT)


GROUPS = {each.__name__: each for each in (numbers, sums, orders, poles_and_ties, strings, arrangements, resources)}


def agree(ours, theirs):
    if isinstance(ours, StatusError) or isinstance(theirs, StatusError):
        return getattr(ours, "code", None) == getattr(theirs, "code", None)
    return len(ours) == len(theirs) and all(
        (a.dtype, a.shape) == (b.dtype, b.shape)
        and (np.allclose(a, b, 1e-3, 0, equal_nan=True) if a.dtype.kind in "fc" else np.array_equal(a, b))
        for a, b in zip(ours, theirs, strict=True)
    )


def differences(group):
    """The calls of a group on which we and TensorFlow disagree."""
    with ThreadPoolExecutor(1, initializer=denormals.flush_to_zero) as engine:
        results = [
            (call, engine.submit(Ours().run, call.op, call).result(), Theirs().run(call.op, call))
            for call in GROUPS[group]()
        ]
    return [
        f"{call}\n  ours: {ours!r}\n  theirs: {theirs!r}" for call, ours, theirs in results if not agree(ours, theirs)
    ]
