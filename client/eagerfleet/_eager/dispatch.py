"""The one path that every op takes: it is placed, then traced, handed to a custom device or run, then taped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerfleet._eager import remote
from eagerfleet._eager.devices import Call, CustomDevice, Held
from eagerfleet._eager.fleet import Fleet
from eagerfleet._eager.lanes import Lanes, Pending
from eagerfleet._eager.op import Op, bind
from eagerfleet._eager.scope import Scope
from eagerfleet._eager.tensor import LOCAL, Operand, Tensor, as_array, is_differentiable
from eagerfleet._errors import Error, OpError
from eagerfleet_proto.status import Code
from eagerfleet_proto.tensorflow.names import DeviceName, parse_device
from eagerfleet_proto.tensorflow.tensors import RESOURCE, DType, dtype_name

FIRST_CPU = DeviceName(replica=0, type="CPU", number=0)


def device_name(text: str | None) -> DeviceName:
    """Parses a whole or partial device name, and raises OpError for a malformed one."""
    try:
        return parse_device(text or "")
    except ValueError as error:
        raise OpError(Code.INVALID_ARGUMENT, str(error)) from None


def _lists_a_float_tensor(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(
        is_differentiable(item.dtype) if isinstance(item, Operand) else _lists_a_float_tensor(item) for item in value
    )


class Dispatcher:
    """The state that a context's tensors share: its tasks, each thread's scope, async queues and custom devices."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.scope = Scope()
        self.lanes = Lanes()
        self.raise_unread_error = self.lanes.raise_unread_error
        self.custom_devices: dict[DeviceName, CustomDevice] = {}

    def tensor(self, value: Any, dtype: DType | None = None) -> Tensor:
        """A variable's present value, a tensor as it is, or a local copy of anything else."""
        if not isinstance(value, Operand):
            if self.scope.tapes and _lists_a_float_tensor(value):
                # NumPy would fetch the tensors in the list, and the tape would lose their path.
                packed = self.apply("Pack", value)
                return packed if dtype is None or packed.dtype == dtype else packed.astype(dtype)
            array = as_array(value, dtype)
            return Tensor(self, array.dtype, LOCAL, array)
        if value.dispatcher is not self:
            raise OpError(Code.INVALID_ARGUMENT, f"{value!r} belongs to another context")
        if dtype is not None and value.dtype != dtype:
            raise OpError(Code.INVALID_ARGUMENT, f"{value!r} is not of type {dtype_name(dtype)}")
        return value.read()

    def call(self, name: str, /, *arguments: Any, **attrs: Any) -> list[Tensor]:
        """Runs an op by name on Python arguments, and returns its outputs."""
        return self.dispatch(*bind(self, name, arguments, attrs))

    def apply(self, name: str, /, *arguments: Any, **attrs: Any) -> Tensor:
        """Runs an op that has one output, and returns that."""
        return self.call(name, *arguments, **attrs)[0]

    def dispatch(self, op: Op, inputs: Sequence[Tensor], *, inline: bool = False) -> list[Tensor]:
        """Runs a bound op. With `inline` the outputs come back in the reply, which saves a round trip."""
        device = self.place(inputs, stays_with_variables=op.function is None)
        if self.scope.trace is not None:
            outputs = self.scope.trace.add(op, inputs, device)
        elif device in self.custom_devices:
            outputs = self._run_custom(op, inputs, device)
        else:
            outputs = self._run(op, inputs, device, inline)
        for tape in self.scope.tapes:
            tape.record(op, inputs, outputs)
        return outputs

    def place(self, inputs: Sequence[Tensor], *, stays_with_variables: bool = True) -> DeviceName:
        """Where an op runs: with its variable, else as the scope says, else with its first input that is not local."""
        placed = [tensor for tensor in inputs if tensor.place is not LOCAL]
        for tensor in placed:
            if stays_with_variables and tensor.dtype == RESOURCE:
                return tensor.place
        wanted = self.scope.device
        for tensor in placed:
            if wanted.matches(tensor.place):
                return tensor.place
        if self.scope.trace is not None and wanted.matches(self.scope.trace.home):
            return self.scope.trace.home
        task = wanted.owner or self.fleet.first_task(wanted)
        return wanted._replace(job=task.job, task=task.number).within(FIRST_CPU)

    def input_of(self, tensor: Tensor) -> remote.Input:
        """The array or remote handle behind a tensor. Waits for an async op, and raises its error."""
        content = tensor.content
        if isinstance(content, Pending):
            return content.outputs.result()[content.index]
        if isinstance(content, np.ndarray | remote.Handle):
            return content
        raise Error(f"{tensor!r} was made while a function was traced, and has no value outside it")

    def off_custom_device(self, tensor: Tensor) -> Tensor:
        """The tensor itself, or a plain copy if it is on a custom device."""
        return tensor.content.copied_out() if isinstance(tensor.content, Held) else tensor

    def _run(self, op: Op, inputs: Sequence[Tensor], device: DeviceName, inline: bool) -> list[Tensor]:
        fleet, plain = self.fleet, [self.off_custom_device(tensor) for tensor in inputs]

        def work() -> Sequence[remote.Input]:
            return remote.run(fleet, op, [self.input_of(tensor) for tensor in plain], device, inline=inline)

        contents: Sequence[Any]
        if self.scope.is_async:
            assert device.owner is not None
            outputs = self.lanes.submit(device.owner, op.tasks, work, has_outputs=bool(op.output_dtypes))
            contents = [Pending(self.lanes, outputs, index) for index in range(len(op.output_dtypes))]
        else:
            contents = work()
        return [Tensor(self, dtype, device, content) for dtype, content in zip(op.output_dtypes, contents, strict=True)]

    def _run_custom(self, op: Op, inputs: Sequence[Tensor], name: DeviceName) -> list[Tensor]:
        device = self.custom_devices[name]
        # Tapes record the op as a whole, not the ops with which the device carries it out.
        with self.scope.changed(device=LOCAL, tapes=()):
            values = [
                tensor.content.value
                if isinstance(tensor.content, Held) and tensor.place == name
                else device.copy_in(self.off_custom_device(tensor))
                for tensor in inputs
            ]
            results = device.execute(Call(op, self.scope, self.dispatch), values)
        if len(results) != len(op.output_dtypes):
            raise OpError(
                Code.INTERNAL, f"{name} gave {len(results)} of the {len(op.output_dtypes)} outputs of {op.name}"
            )
        return [
            Tensor(self, dtype, name, Held(device, value))
            for dtype, value in zip(op.output_dtypes, results, strict=True)
        ]
