"""Reverse-mode differentiation of the ops that ran while a tape was open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from eagerfleet._eager.dispatch import Dispatcher
from eagerfleet._eager.function import map_leaves
from eagerfleet._eager.gradients import CONSTANT, GRADIENTS, Step
from eagerfleet._eager.op import Op
from eagerfleet._eager.parallel import PARALLEL_GRADIENTS, parallel_device_of
from eagerfleet._eager.scope import Recorder
from eagerfleet._eager.tensor import LOCAL, Operand, Tensor, is_differentiable
from eagerfleet._errors import Error, OpError
from eagerfleet_proto.status import Code

READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd")


class GradientTape:
    """Records ops for automatic differentiation. `Context.gradient_tape` makes one.

    It records what this thread computes from variables and from watched tensors, and keeps those values alive.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._steps: list[tuple[Op, Sequence[Any], Sequence[Tensor]]] = []
        self._watched: set[Operand] = set()

    def __enter__(self) -> Self:
        if self in self._dispatcher.scope.tapes:
            raise Error("this tape is recording already")
        self._dispatcher.scope.tapes += (self,)
        return self

    def __exit__(self, *_: object) -> None:
        self._dispatcher.scope.tapes = self._other_tapes()

    def watch(self, *tensors: Tensor) -> None:
        """Makes these tensors possible sources of a gradient. Variables are watched without it."""
        self._watched.update(tensors)

    def record(self, op: Op, inputs: Sequence[Operand], outputs: Sequence[Tensor]) -> None:
        """Keeps an op if it depends on something watched. The dispatcher calls this for every op."""
        if op.name in CONSTANT or (op.name not in READS and self._watched.isdisjoint(inputs)):
            return
        if differentiable := [output for output in outputs if is_differentiable(output.dtype)]:
            self._watched.update(differentiable)
            self._steps.append((op, inputs, outputs))

    def gradient(self, target: Tensor, sources: Any) -> Any:
        """The gradient of the sum of `target` with respect to each source, nested like `sources`.

        It is None for a source on which the target does not depend.
        """
        wanted: set[Operand] = set()
        map_leaves(lambda source: wanted.add(self._key(source)), sources)
        # Only what lies between a source and the target is differentiated.
        steps = []
        for step in self._steps:
            if not wanted.isdisjoint(step[1]):
                wanted.update(step[2])
                steps.append(step)
        scope = self._dispatcher.scope
        with scope.changed(tapes=self._other_tapes(), device=LOCAL):
            totals: dict[Operand, Tensor] = {self._key(target): self._dispatcher.apply("OnesLike", target)}
            for op, inputs, outputs in reversed(steps):
                if any(output in totals for output in outputs):
                    with scope.changed(device=outputs[0].place):
                        self._step_back(Step(op, inputs, outputs, [totals.get(out) for out in outputs]), wanted, totals)
        return map_leaves(lambda source: totals.get(self._key(source)), sources)

    def _step_back(self, step: Step, wanted: set[Operand], totals: dict[Operand, Tensor]) -> None:
        rules = GRADIENTS.get(step.op.name) or PARALLEL_GRADIENTS.get(step.op.name)
        if rules is None or any(output.dtype.kind == "c" for output in step.outputs):
            raise OpError(Code.UNIMPLEMENTED, f"the tape has no gradient for {step.op.name} of {step.y.dtype}")
        for index, source in enumerate(step.inputs):
            if source in wanted and (part := rules(step, index)) is not None:
                self._accumulate(totals, source, part)

    def _accumulate(self, totals: dict[Operand, Tensor], source: Operand, part: Tensor) -> None:
        parts = [totals[source]] if source in totals else []
        # A plain input of a parallel op went to every component, so it gets the sum of their gradients.
        device = parallel_device_of(part)
        parts += device.unpack(part) if device and device is not parallel_device_of(source) else [part]
        with self._dispatcher.scope.changed(device=parts[-1].place):
            totals[source] = sum(parts[1:], parts[0])

    def _key(self, source: Any) -> Operand:
        if not isinstance(source, Operand):
            raise OpError(Code.INVALID_ARGUMENT, f"a target or source is a tensor or a variable, not {source!r}")
        key: Operand = getattr(source, "handle", source)
        return key

    def _other_tapes(self) -> tuple[Recorder, ...]:
        return tuple(tape for tape in self._dispatcher.scope.tapes if tape is not self)
