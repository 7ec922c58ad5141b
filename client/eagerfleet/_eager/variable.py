"""Variables: what all have in common, and the kind that one task holds."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from eagerfleet._eager.creation import initialize_once
from eagerfleet._eager.dispatch import Dispatcher
from eagerfleet._eager.op import bind
from eagerfleet._eager.tensor import Operand, Tensor
from eagerfleet._errors import OpError
from eagerfleet_proto.status import Code
from eagerfleet_proto.tensorflow.tensors import Array, dtype_name

# TensorFlow's name for a variable that is shared with nobody, and goes with its last handle.
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


class Variable(Operand):
    """A tensor that can be changed. Its type and shape are fixed. `Context.variable` makes one."""

    dispatcher: Dispatcher

    def __init__(self, dispatcher: Dispatcher, initial: Tensor, name: str | None, device: str) -> None:
        self.dispatcher = dispatcher
        self.dtype = initial.dtype
        self.name = name
        self.device = device
        self._shape = initial.shape

    def __repr__(self) -> str:
        return (
            f"<Variable {self.name or 'without a name'}, {dtype_name(self.dtype)} {list(self.shape)} on {self.device}>"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis, which is fixed when the variable is made."""
        return self._shape

    def read(self) -> Tensor:
        """A snapshot of the value, as a tensor that later updates do not change."""
        return self._read(inline=False)

    def numpy(self) -> Array:
        """Fetches the present value, as a new array that the caller may change."""
        return self._read(inline=True).numpy()

    def assign(self, value: Any) -> None:
        """Replaces the value with one of the same shape and type."""
        self._update("AssignVariableOp", self._fitting(value))

    def assign_add(self, delta: Any) -> None:
        """Adds `delta` in one step on the task, so that no concurrent update is lost."""
        self._update("AssignAddVariableOp", self._fitting(delta))

    def assign_sub(self, delta: Any) -> None:
        """Subtracts `delta` in one step on the task, so that no concurrent update is lost."""
        self._update("AssignSubVariableOp", self._fitting(delta))

    @abstractmethod
    def delete(self) -> None:
        """Frees the variable, for every context that shares it."""

    @abstractmethod
    def _read(self, *, inline: bool) -> Tensor: ...

    @abstractmethod
    def _update(self, op: str, value: Tensor) -> None: ...

    def _fitting(self, value: Any) -> Tensor:
        tensor = self.dispatcher.tensor(value, self.dtype)
        if tensor.has_shape and tensor.shape != self.shape:
            raise OpError(Code.INVALID_ARGUMENT, f"{self!r} cannot take a value of shape {list(tensor.shape)}")
        return tensor


class TaskVariable(Variable):
    """TensorFlow's own resource variable. It is lost with its task."""

    def __init__(self, dispatcher: Dispatcher, initial: Tensor, name: str | None) -> None:
        apply = dispatcher.apply
        self.handle = apply("VarHandleOp", dtype=initial.dtype, shape=initial.shape, shared_name=name or ANONYMOUS)
        super().__init__(dispatcher, initial, name, self.handle.device)
        if name is None:
            self.assign(initial)
            return
        with dispatcher.scope.changed(tapes=()):
            initialize_once(dispatcher, self.handle, initial)
            found = self._read(inline=False).shape
        if found != self.shape:
            raise OpError(Code.INVALID_ARGUMENT, f"{self!r} exists already, with the shape {list(found)}")

    def delete(self) -> None:
        """Destroys the resource on its task. Other contexts that share it lose it too."""
        self.dispatcher.call("DestroyResourceOp", self.handle)

    def _read(self, *, inline: bool) -> Tensor:
        op, inputs = bind(self.dispatcher, "ReadVariableOp", [self.handle], {"dtype": self.dtype})
        return self.dispatcher.dispatch(op, inputs, inline=inline)[0]

    def _update(self, op: str, value: Tensor) -> None:
        checks = {"validate_shape": True} if op == "AssignVariableOp" else {}
        self.dispatcher.call(op, self.handle, value, **checks)
