"""Checkpoints in TensorFlow's format. This process reads and writes them, at a path or any URL that fsspec knows."""

import os
from collections.abc import Mapping
from typing import Any

from eagerfleet._eager.tensor import Operand, as_array
from eagerfleet._eager.variable import Variable
from eagerfleet._errors import OpError, reported
from eagerfleet_proto.status import Code
from eagerfleet_proto.tensorflow import checkpoint
from eagerfleet_proto.tensorflow.tensors import Array, DType


class CheckpointReader:
    """Reads tensors by name from a checkpoint in TensorFlow's format. `shapes` and `dtypes` describe them.

    All tensors come from the save that it opened. At a URL a later save takes that away, and `read` then raises.
    """

    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        with reported():
            self._reader = checkpoint.Reader(os.fspath(prefix))
        entries = self._reader.entries
        self.shapes: dict[str, tuple[int, ...]] = {name: tuple(entry.shape) for name, entry in entries.items()}
        self.dtypes: dict[str, DType] = {name: entry.dtype for name, entry in entries.items()}

    @property
    def names(self) -> list[str]:
        """The names of the saved tensors, sorted."""
        return sorted(self.shapes)

    def read(self, name: str) -> Array:
        """Loads one tensor, after verifying its checksum. Raises OpError if it is missing or damaged."""
        with reported():
            return self._reader.read(name).copy()


def save_checkpoint(prefix: str | os.PathLike[str], values: Mapping[str, Any]) -> None:
    """Writes variables, tensors or arrays under their names. A reader sees the whole checkpoint or the one before."""
    arrays = {name: value.numpy() if isinstance(value, Operand) else as_array(value) for name, value in values.items()}
    with reported():
        checkpoint.write(os.fspath(prefix), arrays)


def restore_checkpoint(prefix: str | os.PathLike[str], variables: Mapping[str, Variable]) -> None:
    """Assigns each variable the tensor of its name. If one is missing, damaged or does not fit, none is changed."""
    with reported():
        arrays = checkpoint.read_one_save(prefix, lambda reader: {name: reader.read(name) for name in variables})
    for name, array in arrays.items():
        if (array.dtype, array.shape) != (variables[name].dtype, variables[name].shape):
            found = f"{array.dtype} {list(array.shape)}"
            raise OpError(Code.INVALID_ARGUMENT, f"{name!r} is {found} in the checkpoint, unlike {variables[name]!r}")
    for name, array in arrays.items():
        variables[name].assign(array)
