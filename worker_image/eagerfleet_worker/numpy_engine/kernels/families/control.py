"""Assertions, printing and placeholders."""

import sys
import time
from typing import Any

import numpy as np

from eagerfleet_proto.status import invalid
from eagerfleet_proto.tensorflow.tensors import VARIANT, Array, DType, EncodedVariant, ResourceHandle, Shape, Value
from eagerfleet_worker.numpy_engine.kernels.registry import Family, require, scalar, unimplemented, zeros

kernel = Family(__name__)


@kernel("NoOp")
def _no_op() -> None:
    return None


@kernel("Assert")
def _check(condition: Array, data: list[Any], *, summarize: int) -> None:
    require(condition.shape in ((), (1,)), f"The condition must be a scalar, but has shape {list(condition.shape)}")
    if not condition.item():
        raise invalid("assertion failed: " + " ".join(f"[{_first(x, summarize)}]" for x in data))


def _first(x: Any, count: int) -> str:
    if not isinstance(x, np.ndarray):
        return type(x).__name__
    shown = x.reshape(-1)[: count if count >= 0 else None]
    words = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in shown]
    return " ".join(words) + ("..." if len(shown) < x.size else "")


@kernel("PrintV2")
def _print_text(text: Array, *, output_stream: str, end: str) -> None:
    if output_stream.startswith("file://"):
        raise unimplemented("printing to a file")
    streams = ("stdout", "stderr", "log(info)", "log(warning)", "log(error)")
    require(output_stream in streams, f"Unknown output stream: {output_stream}")
    stream = sys.stdout if output_stream == "stdout" else sys.stderr
    print(scalar(text, "input").decode(errors="replace"), end=end, file=stream, flush=True)


@kernel("Timestamp")
def _timestamp() -> float:
    return time.time()


@kernel("FakeParam")
def _fake_param(*, dtype: DType, shape: Shape) -> Value:
    """Stands for the result that one branch of a conditional has and the other lacks. Nothing reads it."""
    if dtype.names:
        return EncodedVariant("", b"", ()) if dtype == VARIANT else ResourceHandle("", "", "")
    return zeros([max(size, 0) for size in shape.dims or ()], dtype)
