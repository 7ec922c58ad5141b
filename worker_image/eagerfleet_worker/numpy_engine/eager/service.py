"""The methods of TensorFlow's EagerService and WorkerService."""

from __future__ import annotations

import numpy as np

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.stubs.tf_server_pb2 import DeviceAttributes
from eagerfleet_proto.tensorflow import eager_rpc, tensors
from eagerfleet_proto.tensorflow.names import cpu_of
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise, gather
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.eager import items, rendezvous
from eagerfleet_worker.numpy_engine.eager.contexts import Contexts
from eagerfleet_worker.numpy_engine.eager.host import Host
from eagerfleet_worker.numpy_engine.transport import bulk
from eagerfleet_worker.numpy_engine.transport.server import Reply, Server

# A caller may hear of a promotion before the spare itself does.
PROMOTION_SECONDS = 5.0
_INPUT_PATH = (
    pb.EnqueueRequest.QUEUE_FIELD_NUMBER,
    pb.QueueItem.OPERATION_FIELD_NUMBER,
    pb.Operation.OP_INPUTS_FIELD_NUMBER,
    pb.Operation.Input.TENSOR_FIELD_NUMBER,
)
_OUTPUT_PATH = (pb.EnqueueResponse.QUEUE_RESPONSE_FIELD_NUMBER, pb.QueueResponse.TENSOR_FIELD_NUMBER)


class Service:
    """Adds TensorFlow's methods to `server`, and answers them from the task's contexts."""

    def __init__(self, host: Host, contexts: Contexts, server: Server) -> None:
        self._host = host
        self._contexts = contexts
        server.add(eager_rpc.GET_STATUS, self._get_status)
        server.add(eager_rpc.RECV_TENSOR, self._recv_tensor)
        server.add(eager_rpc.CREATE_CONTEXT, self._create_context)
        server.add(eager_rpc.UPDATE_CONTEXT, self._update_context)
        server.add(eager_rpc.CLOSE_CONTEXT, self._close_context)
        server.add(eager_rpc.KEEP_ALIVE, self._keep_alive)
        server.add(bulk.cutting(eager_rpc.ENQUEUE, _INPUT_PATH), self._enqueue)
        server.add(bulk.cutting(eager_rpc.STREAMING_ENQUEUE, _INPUT_PATH), self._enqueue)
        server.add(eager_rpc.WAIT_QUEUE_DONE, self._wait_queue_done)
        server.add(eager_rpc.RUN_COMPONENT_FUNCTION, self._run_component_function)

    def _devices(self, task: Task) -> list[DeviceAttributes]:
        device = DeviceAttributes(name=str(cpu_of(task)), device_type="CPU", incarnation=self._host.config.incarnation)
        device.memory_limit, device.xla_global_id = tensors.memory_limit(), -1
        device.physical_device_desc = eager_rpc.NUMPY_DEVICE
        device.locality.SetInParent()
        return [device]

    def _get_status(self, _: pb.GetStatusRequest, scope: Scope) -> Reply:
        task = self._host.wait_for_task(PROMOTION_SECONDS)
        if not task:
            raise StatusError(Code.UNAVAILABLE, "This engine is a spare: it has no task yet")
        return pb.GetStatusResponse(device_attributes=self._devices(task))

    def _recv_tensor(self, request: pb.RecvTensorRequest, scope: Scope) -> Promise[Reply]:
        rendezvous.check_sender(request.rendezvous_key, self._host.config.incarnation)
        return scope.bind(self._host.rendezvous.receive(request.step_id, request.rendezvous_key, _tensor_reply))

    def _create_context(self, request: pb.CreateContextRequest, _: Scope) -> Reply:
        return pb.CreateContextResponse(device_attributes=self._devices(self._contexts.create(request).view.task))

    def _update_context(self, request: pb.UpdateContextRequest, _: Scope) -> Reply:
        task = self._contexts.update(request).view.task
        return pb.UpdateContextResponse(device_attributes=self._devices(task) if request.HasField("server_def") else ())

    def _close_context(self, request: pb.CloseContextRequest, _: Scope) -> Reply:
        self._contexts.close(request)
        return pb.CloseContextResponse()

    def _keep_alive(self, request: pb.KeepAliveRequest, _: Scope) -> Reply:
        return pb.KeepAliveResponse(context_view_id=self._contexts.use(request.context_id).view_id)

    def _enqueue(self, parsed: pb.EnqueueRequest | bulk.Cut, scope: Scope) -> Reply | Promise[pb.EnqueueResponse]:
        request, cut_out = parsed if isinstance(parsed, bulk.Cut) else (parsed, None)
        context = self._contexts.use(request.context_id)
        response = pb.EnqueueResponse()
        pending: list[Promise[None]] = []
        for number, item in enumerate(request.queue, 1):
            outcome = items.run_item(context, item, response.queue_response.add(), scope, cut_out)
            if isinstance(outcome, np.ndarray):
                if number == len(request.queue) and not pending:
                    del response.queue_response[-1]
                    return bulk.appended(response, _OUTPUT_PATH, outcome)
                tensors.encode(outcome, response.queue_response[-1].tensor.add())
            elif outcome:
                pending.append(outcome)
        return gather(pending).then(lambda _: response) if pending else response

    def _wait_queue_done(self, request: pb.WaitQueueDoneRequest, scope: Scope) -> Reply:
        wanted = set(request.op_id)
        for (op_id, _), held in self._contexts.use(request.context_id).handles.copy().items():
            if isinstance(held, Promise) and (op_id in wanted or not wanted):
                scope.wait(held)
        return pb.WaitQueueDoneResponse()

    def _run_component_function(
        self, request: pb.RunComponentFunctionRequest, scope: Scope
    ) -> Promise[pb.RunComponentFunctionResponse]:
        context = self._contexts.use(request.context_id)
        response = pb.RunComponentFunctionResponse()
        run = items.run_component(context, request.operation, request.output_num, response, scope)
        return run.then(lambda _: response)


def _tensor_reply(value: rendezvous.Sent) -> Reply:
    reply = pb.RecvTensorResponse()
    if value is None:
        reply.is_dead = True
        tensors.encode(np.zeros(0, np.float32), reply.tensor)
    elif bulk.is_large(value):
        return bulk.appended(reply, [reply.TENSOR_FIELD_NUMBER], value)
    else:
        tensors.encode(value, reply.tensor)
    return reply
