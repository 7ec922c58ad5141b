"""Devices that live in the client: the base of custom ones, and the parallel device."""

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
    """Handles the ops that are placed on it. Its values may be any objects."""

    @abstractmethod
    def execute(self, call: Call, inputs: Sequence[Any]) -> Sequence[Any]:
        """One value for each output of the op."""

    @abstractmethod
    def copy_in(self, tensor: Tensor) -> Any:
        """The value that stands here for an input from elsewhere."""

    @abstractmethod
    def copy_out(self, value: Any) -> Tensor:
        """The plain tensor for a value that is read, or used elsewhere."""

    def shape(self, value: Any) -> tuple[int, ...]:
        return self.copy_out(value).shape

    def close(self) -> None:  # noqa: B027
        """Runs once: when the context closes, or when it refuses the device."""


@dataclass(frozen=True)
class Held(Content):
    device: CustomDevice
    value: Any
    # The device may have no one shape to tell, so ops that need it ask by an op.
    has_shape = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.device.shape(self.value)

    def copied_out(self) -> Tensor:
        return self.device.copy_out(self.value)

    def fetch(self) -> Array:
        return self.copied_out().numpy()
