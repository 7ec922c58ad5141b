"""Custom devices, which live in the client and decide for themselves how to run an op."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from eagerfleet._eager.op import Op
from eagerfleet._eager.scope import Scope
from eagerfleet._eager.tensor import Content, Tensor
from eagerfleet_proto.tensorflow.names import parse_device
from eagerfleet_proto.tensorflow.tensors import Array


class Call:
    """An op that was placed on a custom device."""

    def __init__(self, op: Op, scope: Scope, dispatch: Callable[[Op, Sequence[Tensor]], list[Tensor]]) -> None:
        self.name = op.name
        self.attrs = dict(op.attrs)
        self._op, self._scope, self._dispatch = op, scope, dispatch

    def run(self, inputs: Sequence[Tensor], device: str = "") -> list[Tensor]:
        """Runs the same op on plain tensors."""
        with self._scope.changed(device=parse_device(device)):
            return self._dispatch(self._op, inputs)


class CustomDevice(ABC):
    """The base class for a device of your own, which handles the ops placed on it. Its values may be any objects."""

    @abstractmethod
    def execute(self, call: Call, inputs: Sequence[Any]) -> Sequence[Any]:
        """Runs the op on this device's values, and returns one value for each output."""

    @abstractmethod
    def copy_in(self, tensor: Tensor) -> Any:
        """Converts a tensor from another device to a value of this one."""

    @abstractmethod
    def copy_out(self, value: Any) -> Tensor:
        """Converts a value of this device to a plain tensor, when it is read or used elsewhere."""

    def shape(self, value: Any) -> tuple[int, ...]:
        """The shape of a value. Override it if that can be told without `copy_out`."""
        return self.copy_out(value).shape

    def close(self) -> None:  # noqa: B027
        """Runs once: when the context closes, or when it refuses the device."""


@dataclass(frozen=True)
class Held(Content):
    """The content of a tensor on a custom device: the device, and its own value for the tensor."""

    device: CustomDevice
    value: Any
    # A parallel device's components can differ in shape, so gradients must get it with the op Shape.
    has_shape = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that the device reports."""
        return self.device.shape(self.value)

    def copied_out(self) -> Tensor:
        """The same value as a plain tensor, for use on another device."""
        return self.device.copy_out(self.value)

    def fetch(self) -> Array:
        """Copies the value out of the device, and reads it."""
        return self.copied_out().numpy()
