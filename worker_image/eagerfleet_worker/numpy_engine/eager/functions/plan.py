"""A function that has been split, and one run of all its parts."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import eager_rpc, tensors
from eagerfleet_proto.tensorflow.names import DeviceName
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise, as_status, gather
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.eager.context import Argument, Context, Invocation, Packed, Remote
from eagerfleet_worker.numpy_engine.eager.functions import executor
from eagerfleet_worker.numpy_engine.eager.functions.partition import Part
from eagerfleet_worker.numpy_engine.eager.functions.program import Program


class Left(NamedTuple):
    """A result that stays on the device which made it."""

    device: DeviceName
    shape: tuple[int, ...]


class Plan:
    """How to run a function for one placement of its arguments. Making it registers the parts on their tasks."""

    def __init__(self, context: Context, name: str, program: Program, parts: Sequence[Part] = ()) -> None:
        """`program` runs the first of the parts, or without any, the whole function."""
        self.view = context.view
        self._program = program
        self._parts = parts
        self._registrations = []
        for part in parts[1:]:
            part.definition.signature.name = f"{name}_{os.urandom(8).hex()}"
            registration = pb.RegisterFunctionOp(function_def=part.definition, is_component_function=True)
            self._registrations.append(context.enqueue(part.device.owner, pb.QueueItem(register_function=registration)))

    def is_usable(self, context: Context) -> bool:
        """False once the cluster has changed, or a part could not be registered."""
        return self.view is context.view and not any(each.failure() for each in self._registrations)

    def retire(self, context: Context) -> None:
        """Removes the parts from the other tasks, without waiting for them."""
        for part in self._parts[1:]:
            if part.device.owner in context.view.addresses:
                removal = pb.RemoveFunctionOp(function_name=part.definition.signature.name)
                context.enqueue(part.device.owner, pb.QueueItem(remove_function=removal))

    def run(self, invocation: Invocation, arguments: Sequence[Argument], op_id: int) -> list[Any]:
        """Runs all parts. Other tasks keep their results under `op_id`, unless that asks for the values inline."""
        context, scope, _, site = invocation
        if len(self._parts) <= 1:
            own = _fed(self._parts[0], arguments) if self._parts else arguments
            return scope.wait(executor.start(self._program, own, invocation))
        for registration in self._registrations:
            scope.wait(registration)
        step_id = int.from_bytes(os.urandom(8), signed=True)
        context.host.rendezvous.open(step_id, context)
        invocation = Invocation(context, scope, step_id, site)
        try:
            calls: list[Promise[Any]] = [_start(invocation, part, arguments, op_id) for part in self._parts[1:]]
            own_run = executor.start(self._program, _fed(self._parts[0], arguments), invocation)
            replies = scope.wait(gather(calls), context.op_timeout)
            own = scope.wait(own_run)
        except Exception as error:
            scope.cancel(as_status(error))
            raise
        finally:
            self._clean_up(invocation)
        results = dict(zip(self._parts[0].results, own, strict=True))
        for part, reply in zip(self._parts[1:], replies, strict=True):
            results.update(zip(part.results, _results(part, reply, op_id), strict=True))
        return [results[index] for index in range(len(results))]

    def _clean_up(self, invocation: Invocation) -> None:
        context, _, step_id, _ = invocation
        context.host.rendezvous.close(step_id)
        for task in {part.device.owner for part in self._parts[1:]} & context.view.addresses.keys():
            context.enqueue(task, pb.QueueItem(cleanup_function=pb.CleanupFunctionOp(step_id=step_id)))


def _fed(part: Part, arguments: Sequence[Argument]) -> list[Any]:
    return [
        argument.part_for(part.device.owner)
        if isinstance(argument := arguments[feed.argument], Packed) and not feed.is_whole
        else argument
        for feed in part.feeds
    ]


def _start(
    invocation: Invocation, part: Part, arguments: Sequence[Argument], op_id: int
) -> Promise[pb.RunComponentFunctionResponse]:
    context, scope, step_id, _ = invocation
    request = pb.RunComponentFunctionRequest(context_id=context.id, output_num=part.results)
    operation = request.operation
    operation.id, operation.name, operation.device = op_id, part.definition.signature.name, str(part.device)
    operation.is_function = operation.is_component_function = True
    operation.func_step_id = step_id
    for argument in _fed(part, arguments):
        if isinstance(argument, Remote):
            operation.op_inputs.add(remote_handle=argument.handle)
        else:
            tensors.encode(argument, operation.op_inputs.add().tensor)
    call = scope.bind(context.call(part.device.owner, eager_rpc.RUN_COMPONENT_FUNCTION, request))
    call.add_done_callback(lambda done: _cancel_on_failure(scope, done))
    return call


def _cancel_on_failure(scope: Scope, done: Promise[Any]) -> None:
    if error := done.failure():
        scope.cancel(error)


def _results(part: Part, reply: pb.RunComponentFunctionResponse, op_id: int) -> list[Any]:
    results: list[Any] = (
        [tensors.decode(tensor) for tensor in reply.tensor]
        if op_id == eager_rpc.INLINE_OP_ID
        else [Left(part.device, tensors.decode_shape(shape)) for shape in reply.shape]
    )
    if len(results) != len(part.results):
        raise StatusError(Code.INTERNAL, f"{part.device} gave {len(results)} results, not {len(part.results)}")
    return results
