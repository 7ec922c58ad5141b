"""What the cases are written with. A case draws one call of an op, for one type."""

from dataclasses import dataclass

import numpy as np

from eagerfleet_proto.tensorflow import tensors

CASES = {}


@dataclass
class Call:
    inputs: list
    attrs: dict
    # Set where the result is an input of another call, as a tensor list is.
    op: str = ""


@dataclass
class Var:
    """An input that is a variable with this value. Its value afterwards is compared too."""

    value: np.ndarray


@dataclass
class Filled:
    """An input that is a resource, once `filling` has run with it as its first input."""

    resource: Call
    filling: Call


@dataclass
class Case:
    draw: object
    # Only these types are drawn, where TensorFlow's signature promises more than its kernel does.
    types: tuple = ()
    # For an op that only some processors run: the plain op to compare with, or a function of `tf` and the call.
    reference: object = None
    # Reduces the outputs to the part that is defined, such as the size of a vector whose sign is free.
    canonical: object = None
    # Random bits are compared with no tolerance.
    exact: bool = False
    # In place of that of the types, for statistics of random numbers.
    tolerance: float = 0
    # Whether calls with a spoiled input are compared too. Some of TensorFlow's kernels crash on those.
    spoil: bool = True


def case(*ops, **options):
    def register(draw):
        for op in " ".join(ops).split():
            assert op not in CASES, op
            CASES[op] = Case(draw, **options)
        return draw

    return register


def call(*inputs, **attrs):
    return Call(list(inputs), attrs)


def made(op, *inputs, **attrs):
    return Call(list(inputs), attrs, op)


def i32(value):
    return np.array(value, np.int32)


def i64(value):
    return np.array(value, np.int64)


def text(value):
    return np.array(value, object)


FLOATS = ("float16", "bfloat16", "float32", "float64")
WIDE_FLOATS = ("float32", "float64")
COMPLEX = ("complex64", "complex128")


class Draw:
    def __init__(self, op, dtype, seed):
        self.op, self.dtype = op, dtype
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return bool(self.int(0, 1))

    def choice(self, *options):
        return options[self.int(0, len(options) - 1)]

    def type(self, *names):
        return tensors.dtype_named(self.choice(*names))

    def index_type(self):
        return self.type("int32", "int64")

    def shape(self, low=0, high=3, empty=True):
        sizes = [0] * empty + [1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5]
        return tuple(self.choice(*sizes) for _ in range(self.int(low, high)))

    def axis(self, x):
        return self.int(-x.ndim, x.ndim - 1)

    def indices(self, shape, limit, dtype=None):
        return np.asarray(self.rng.integers(0, max(limit, 1), shape), dtype or self.index_type())

    def array(self, shape=None, low=-4, high=4, dtype=None):
        """Floats are multiples of 1/16, so that ties, zeros and whole numbers occur, and sums are exact."""
        shape, dtype = self.shape() if shape is None else shape, dtype or self.dtype
        if dtype.kind == "O":
            words = [b"", b"a", b"Bc ", b"\xc3\xa9\n", b"a b  c", b"z\0"]
            return tensors.strings((self.choice(*words) for _ in range(int(np.prod(shape)))), shape)
        if dtype.kind in "bu":
            low, high = max(low, 0), 1 if dtype.kind == "b" else high
        steps = 1 if dtype.kind in "biu" else 16
        real, imag = self.rng.integers(int(np.ceil(low * steps)), int(high * steps) + 1, (2, *shape)) / steps
        return np.asarray(real + 1j * imag if dtype.kind == "c" else real).astype(dtype)

    def tensor(self, low=0, high=3, empty=True):
        return self.array(self.shape(low, high, empty))

    def scalar(self, value):
        return np.array(value).astype(self.dtype)

    def special(self, x):
        """Now and then, puts an infinity, a NaN or a zero into a real array."""
        if x.size and x.dtype.kind in "fV" and self.flag():
            x.flat[self.int(0, x.size - 1)] = self.choice(np.inf, -np.inf, np.nan, 0)
        return x

    def broadcastable(self, count):
        shape = self.shape()
        return [tuple(self.choice(n, n, 1) for n in shape[self.choice(0, 0, 1, 3) :]) for _ in range(count)]
