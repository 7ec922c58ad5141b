import numpy as np

from eagerfleet_proto.tensorflow import tensors
from tests.kernels.drawing import call, case, i32, text

STRINGS = {"types": ("string",)}

case("StringStrip", **STRINGS)(lambda d: call(d.array()))
case("StringLower StringUpper", **STRINGS)(
    lambda d: call(text([b"", b"aB c", "\xe9\xc9".encode()]), encoding=d.choice("", "utf-8"))
)
case("StringLength", **STRINGS)(lambda d: call(d.array(), unit=d.choice("BYTE", "UTF8_CHAR")))
case("StringJoin", **STRINGS)(lambda d: call(x := d.array(), d.array(()), d.array(x.shape), separator=", "))
case("ReduceJoin", **STRINGS)(
    lambda d: call(x := d.array(), i32(d.rng.permutation(x.ndim)[:2]), separator="-", keep_dims=d.flag())
)
case("Substr", **STRINGS)(
    lambda d: call(d.tensor(0, 1), i32(d.int(0, 1)), i32(d.int(0, 3)), unit=d.choice("BYTE", "UTF8_CHAR"))
)
case("StringSplitV2", **STRINGS)(
    lambda d: call(d.tensor(1, 1), text(sep := d.choice(b"", b" ", b"a")), maxsplit=d.choice(-1, 1) if sep else -1)
)
case("StaticRegexFullMatch", **STRINGS)(lambda d: call(d.array(), pattern=d.choice("^a.*", r"\w*", "(a|z).", "(")))
case("RegexFullMatch", **STRINGS)(lambda d: call(d.array(), text(d.choice(b"^s3://.*", b"[aB].*"))))
case("EncodeBase64", **STRINGS)(lambda d: call(d.array(), pad=d.flag()))
case("DecodeBase64")(lambda d: call(text([b"YQ", b"YWI=", d.choice(b"", b"-_8", b"*")])))
case("ShardedFilename")(lambda d: call(text(b"base"), i32(d.int(0, 9)), i32(10 ** d.int(1, 6))))
case("SerializeTensor", canonical=lambda x: [tensors.decode(tensors.pb.TensorProto.FromString(x.item()))])(
    lambda d: call(d.array())
)


@case("ParseTensor", types=("float32", "bfloat16", "string", "bool"))
def parse(d):
    encoded = tensors.encode(d.array()).SerializeToString()
    return call(text(d.choice(encoded, encoded, b"\xff")), out_type=d.choice(d.dtype, d.dtype, np.dtype("i4")))


@case("DecodeRaw", types=("uint8", "int16", "int32", "float16", "float64"))
def decode_raw(d):
    return call(text([d.rng.bytes(size := d.choice(8, 16, 3)), bytes(size)]), out_type=d.dtype, little_endian=d.flag())


@case("StringToNumber", types=("float32", "float64", "int32", "int64"))
def to_number(d):
    return call(text([b"12", b" -3 ", d.choice(b"0", b"1.5e2", b"x", b"1_0", b"4294967296")]), out_type=d.dtype)


@case("AsString", types=("float16", "float32", "float64", "int8", "int64", "uint32", "bool", "complex64", "string"))
def as_string(d):
    formats = [{}, {"width": 7}, {"width": 7, "fill": "0"}, {"precision": 2}, {"scientific": True}, {"shortest": True}]
    return call(d.array(), **d.choice(*formats))


@case("StringFormat", types=("float32", "float64", "float16", "int8", "int64", "bool", "string"))
def string_format(d):
    x = d.tensor(empty=False)
    x = np.asarray(x / 3, x.dtype) if x.dtype.kind == "f" else x
    return call(x, d.array(()), template="{} and {}!", placeholder="{}", summarize=d.choice(-1, 1, 3))
