"""Runs the items of an Enqueue request: single ops, whole functions, and changes to handles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.status import StatusError, invalid
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import attrs, tensors
from eagerfleet_proto.tensorflow.eager_rpc import INLINE_OP_ID
from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.eager.context import Argument, Invocation, Packed, Remote, unknown_handle
from eagerfleet_worker.numpy_engine.eager.contexts import ClientContext
from eagerfleet_worker.numpy_engine.eager.functions import executor
from eagerfleet_worker.numpy_engine.eager.functions.plan import Left
from eagerfleet_worker.numpy_engine.eager.functions.program import PRIMITIVES, Kind, transfer_key
from eagerfleet_worker.numpy_engine.eager.rendezvous import Sent
from eagerfleet_worker.numpy_engine.eager.view import device_named
from eagerfleet_worker.numpy_engine.transport import bulk

MAX_PREPARED = 2048
MAX_PREPARED_BYTES = 2048
_TRANSFERS = {op: kind for op, (kind, _, _) in PRIMITIVES.items() if kind in (Kind.SEND, Kind.RECEIVE)}
_NOT_PLAIN = (Remote, Packed)

Reply = pb.QueueResponse | pb.RunComponentFunctionResponse
# An item that ends later returns a promise, and fills in its reply before that is done.
Pending = Promise[None] | None


def run_item(
    context: ClientContext, item: pb.QueueItem, reply: pb.QueueResponse, scope: Scope, cut_out: Array | None
) -> Pending | Array:
    """Runs one item and fills in its reply. Returns a promise if the item ends later, as a `_Recv` does.

    `cut_out` is the input that was cut out of the request, if any was. A large result that belongs in the reply is
    returned instead, so that it can be sent without a copy.
    """
    match item.WhichOneof("item"):
        case "operation":
            return _run_operation(context, item.operation, reply, scope, cut_out)
        case "handle_to_decref":
            handle = item.handle_to_decref
            if context.handles.pop((handle.op_id, handle.output_num), None) is None:
                raise unknown_handle(handle)
        case "send_tensor":
            sent = item.send_tensor
            for index, tensor in enumerate(sent.tensors):
                context.handles[sent.op_id, index] = tensors.decode(tensor)
        case "cleanup_function":
            if item.cleanup_function.step_id != context.step_id:
                context.host.rendezvous.close(item.cleanup_function.step_id)
        case "register_function":
            context.library().register(item.register_function)
        case "remove_function":
            context.library().remove(item.remove_function.function_name)
        case "send_packed_handle":
            context.handles[item.send_packed_handle.op_id, 0] = _pack(context, item.send_packed_handle, scope)
        case None:
            raise invalid("An item of the queue is empty, or of an unknown kind")
    # What is left is the request to synchronise, which needs nothing: replies leave in the order of their requests.
    return None


def run_component(
    context: ClientContext,
    operation: pb.Operation,
    numbers: Sequence[int],
    reply: Reply,
    scope: Scope,
    cut_out: Array | None = None,
) -> Promise[None]:
    """Runs this task's part of a function that another has split, and keeps its results under `numbers`."""
    rendezvous, step_id, op_id = context.host.rendezvous, operation.func_step_id, operation.id
    context.host.metrics.functions += 1
    rendezvous.open(step_id, context)
    # However this part fails, the others must not go on waiting for its tensors.
    withdraw = scope.on_cancel(partial(rendezvous.abort, step_id))
    _check_device(context, operation.device)
    function = context.library().find(operation.name)
    arguments = context.bring(_arguments(context, operation, scope, cut_out), scope)
    program = function.component(arguments)
    if numbers and len(numbers) != program.results:
        raise invalid(f"The function {function.name} has {program.results} results, not {len(numbers)}")
    release = context.scope.on_cancel(scope.cancel)
    run = executor.start(program, arguments, Invocation(context, scope, step_id, function.site))
    run.add_done_callback(lambda _: release())

    def finish(results: list[Any]) -> None:
        withdraw()
        _keep(context, op_id, results, reply, numbers)

    return run.then(finish)


def _arguments(context: ClientContext, operation: pb.Operation, scope: Scope, cut_out: Array | None) -> list[Argument]:
    try:
        return [
            (tensors.decode(each.tensor) if cut_out is None or each.tensor.dtype else cut_out)
            if each.HasField("tensor")
            else context.look_up(each.remote_handle, scope)
            for each in operation.op_inputs
        ]
    except StatusError as error:
        raise StatusError(error.code, f"{operation.name}: {error}") from None


def _check_device(context: ClientContext, name: str) -> None:
    view = context.view
    if view.find(name, view.device) != view.device:
        raise invalid(f"The device {name} is not on this task, which is {view.task.tf_name}")


def _keep(
    context: ClientContext, op_id: int, results: Sequence[Any], reply: Reply, numbers: Sequence[int] = ()
) -> None:
    for index, result in enumerate(results):
        if op_id == INLINE_OP_ID:
            tensors.encode(
                result.part_for(context.view.task) if isinstance(result, Packed) else result, reply.tensor.add()
            )
            continue
        tensors.encode_shape(result.shape, reply.shape.add())
        if not isinstance(result, Left):
            context.handles[op_id, numbers[index] if numbers else index] = result


def _run_operation(
    context: ClientContext, operation: pb.Operation, reply: pb.QueueResponse, scope: Scope, cut_out: Array | None
) -> Pending | Array:
    if operation.is_component_function:
        return run_component(context, operation, (), reply, scope, cut_out)
    name, op_id = operation.name, operation.id
    inputs = _arguments(context, operation, scope, cut_out)
    if operation.is_function or name in context.functions:
        _run_function(context, operation, inputs, reply, scope)
        return None
    context.host.metrics.ops += 1
    for each in inputs:
        if isinstance(each, _NOT_PLAIN):
            inputs = [*context.bring(inputs, scope)]
            break
    if name in _TRANSFERS:
        return _transfer(context, operation, inputs, reply, scope)
    kind, run = _prepared(context, operation)
    if kind is Kind.KERNEL:
        results = run(context.env, inputs)
    else:
        results = _while_open(context, scope, lambda invocation: run(invocation, inputs))
    if op_id == INLINE_OP_ID and len(results) == 1 and bulk.is_large(only := results[0]):
        return only
    _keep(context, op_id, results, reply)
    return None


def _prepared(context: ClientContext, operation: pb.Operation) -> Any:
    """The op's bound kernel, from a cache if possible. Clears the inputs and id of `operation` to make the key."""
    operation.ClearField("op_inputs")
    operation.id = 0
    key = operation.SerializeToString(deterministic=True)
    prepared = context.prepared.pop(key, None)
    if not prepared:
        _check_device(context, operation.device)
        with _naming(operation):
            values = attrs.decode_all(operation.attrs)
        prepared = context.library().bind(operation.name, values, operation.device)
        for stale in list(context.prepared)[: MAX_PREPARED // 2] if len(context.prepared) >= MAX_PREPARED else ():
            context.prepared.pop(stale, None)
    if len(key) <= MAX_PREPARED_BYTES:
        context.prepared[key] = prepared
    return prepared


@contextmanager
def _naming(operation: pb.Operation) -> Iterator[None]:
    try:
        yield
    except StatusError as error:
        raise StatusError(error.code, f"{operation.name}: {error}") from None


def _while_open(context: ClientContext, scope: Scope, run: Callable[[Invocation], list[Any]]) -> list[Any]:
    """Runs something that the closing of the context must cancel."""
    release = context.scope.on_cancel(scope.cancel)
    try:
        return run(Invocation(context, scope, context.step_id))
    finally:
        release()


def _run_function(
    context: ClientContext, operation: pb.Operation, arguments: list[Argument], reply: pb.QueueResponse, scope: Scope
) -> None:
    context.host.metrics.functions += 1
    _check_device(context, operation.device)
    function, here = context.library().find(operation.name), context.view.device
    results = _while_open(context, scope, lambda invocation: function.call(invocation, arguments, here, operation.id))
    _keep(context, operation.id, results, reply)
    if operation.id != INLINE_OP_ID:
        reply.device.extend(str(each.device) if isinstance(each, Left) else context.env.device for each in results)


def _transfer(
    context: ClientContext, operation: pb.Operation, inputs: list[Any], reply: pb.QueueResponse, scope: Scope
) -> Pending:
    name, op_id = operation.name, operation.id
    with _naming(operation):
        key = transfer_key(operation.attrs)
    if len(inputs) != PRIMITIVES[name].inputs:
        raise invalid(f"{name} cannot take {len(inputs)} inputs")
    if _TRANSFERS[name] is Kind.SEND:
        context.host.rendezvous.send(context.step_id, key, inputs[0])
        return None

    def check(value: Sent) -> Any:
        if value is None:
            raise invalid(f"{name}: the tensor was sent by a branch that was not taken")
        return value

    received = context.receive(context.step_id, key, scope).then(check)
    if op_id == INLINE_OP_ID:
        return received.then(lambda value: _keep(context, op_id, [value], reply))
    context.handles[op_id, 0] = received
    return received.then(lambda value: _describe(value, reply))


def _describe(value: Any, reply: pb.QueueResponse) -> None:
    tensors.encode_shape(value.shape, reply.shape.add())


def _pack(context: ClientContext, request: pb.SendPackedHandleOp, scope: Scope) -> Packed:
    parts: dict[Task | None, tensors.Value] = {}
    for each in request.handles:
        if each.HasField("local_handle"):
            device, value = each.local_handle.device, tensors.decode(each.local_handle.tensor)
        else:
            device, value = (
                each.remote_handle.device,
                context.bring([context.look_up(each.remote_handle, scope)], scope)[0],
            )
        if isinstance(value, tensors.ResourceHandle):
            device = value.device
        parts[device_named(device).owner or context.view.task] = value
    dtypes = {value.dtype for value in parts.values()}
    if len(dtypes) != 1:
        raise invalid("A packed tensor needs at least one part, and all of one type")
    return Packed(parts, dtypes.pop())
