"""The parallel device: a custom device that runs each op on several real ones."""

from collections.abc import Sequence
from typing import Any

from eagerfleet._eager.devices import Call, CustomDevice, Held
from eagerfleet._eager.dispatch import Dispatcher
from eagerfleet._eager.gradients import Rule
from eagerfleet._eager.op import Op
from eagerfleet._eager.tensor import LOCAL, Operand, Tensor
from eagerfleet._errors import OpError
from eagerfleet_proto.status import Code
from eagerfleet_proto.tensorflow.names import DeviceName, parse_device

# The names under which a tape records `pack` and `unpack`. No task runs these ops.
PACK, UNPACK = "ParallelPack", "ParallelUnpack"


class ParallelDevice(CustomDevice):
    """A device that holds one tensor on each of its components, and runs each op on all of them at once."""

    def __init__(self, dispatcher: Dispatcher, name: DeviceName, components: Sequence[DeviceName]) -> None:
        self.name = str(name)
        self.components = [str(component) for component in components]
        self._dispatcher, self._place = dispatcher, name

    def __repr__(self) -> str:
        return f"<ParallelDevice of {', '.join(self.summary())}>"

    def summary(self) -> list[str]:
        """The components' names, with job, replica and task only where they differ."""
        names = [parse_device(component) for component in self.components]
        alike = {part: None for part in ("job", "replica", "task") if len({getattr(name, part) for name in names}) == 1}
        return [str(name._replace(**alike)) for name in names]

    def pack(self, values: Sequence[Any]) -> Tensor:
        """Makes one tensor on this device from one value for each component, all of one type."""
        parts = [self._dispatcher.tensor(value) for value in values]
        if len(parts) != len(self.components) or len({part.dtype for part in parts}) != 1:
            raise OpError(Code.INVALID_ARGUMENT, f"{self!r} packs one tensor for each, all of one type, not {parts}")
        placed = []
        for part, component in zip(parts, self.components, strict=True):
            with self._dispatcher.scope.changed(device=parse_device(component), tapes=()):
                placed.append(part if part.device == component else self._dispatcher.apply("Identity", part))
        packed = Tensor(self._dispatcher, parts[0].dtype, self._place, Held(self, placed))
        self._record(PACK, parts, [packed])
        return packed

    def unpack(self, value: Any) -> list[Tensor]:
        """Splits a tensor on this device into its plain tensors, one for each component."""
        tensor = self._dispatcher.tensor(value)
        if not isinstance(tensor.content, Held) or tensor.content.device is not self:
            raise OpError(Code.INVALID_ARGUMENT, f"{tensor!r} is not on {self!r}")
        # New objects, because a tape goes by identity, and these may be the very tensors that were packed.
        parts = [Tensor(self._dispatcher, part.dtype, part.place, part.content) for part in tensor.content.value]
        self._record(UNPACK, [tensor], parts)
        return parts

    def execute(self, call: Call, inputs: Sequence[Sequence[Tensor]]) -> list[Sequence[Tensor]]:
        """Runs the op on all components side by side."""
        scope = self._dispatcher.scope
        with scope.changed(is_async=True, device=LOCAL):
            results = [
                call.run([parts[index] for parts in inputs], component)
                for index, component in enumerate(self.components)
            ]
        if not scope.is_async:
            self._dispatcher.lanes.drain()
        return list(zip(*results, strict=True))

    def copy_in(self, tensor: Tensor) -> list[Tensor]:
        """Gives every component the same tensor."""
        return [tensor] * len(self.components)

    def copy_out(self, value: Sequence[Tensor]) -> Tensor:
        """Always raises OpError, because there is no single value. Use `unpack`."""
        raise OpError(Code.INVALID_ARGUMENT, f"a tensor on {self!r} has a value for each component: unpack it")

    def shape(self, value: Sequence[Tensor]) -> tuple[int, ...]:
        """The shape that all components have. Raises OpError if they differ."""
        if len(shapes := {part.shape for part in value}) != 1:
            raise OpError(Code.INVALID_ARGUMENT, f"the components differ in shape: {sorted(shapes)}")
        return shapes.pop()

    def _record(self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        for tape in self._dispatcher.scope.tapes:
            tape.record(Op(name, {"device": self}, [output.dtype for output in outputs]), inputs, outputs)


def parallel_device_of(value: Operand) -> ParallelDevice | None:
    """The parallel device that holds a tensor, if one does."""
    content = getattr(value, "content", None)
    return content.device if isinstance(content, Held) and isinstance(content.device, ParallelDevice) else None


# Packing and unpacking are each other's gradient.
PARALLEL_GRADIENTS: dict[str, Rule] = {
    PACK: lambda step, index: step.op.attrs["device"].unpack(step.dy)[index],
    UNPACK: lambda step, _: step.op.attrs["device"].pack([step.gradient(index) for index in range(len(step.outputs))]),
}
