"""The methods of TensorFlow's EagerService and WorkerService."""

from __future__ import annotations

import numpy as np

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.stubs.tf_server_pb2 import DeviceAttributes
from eagerfleet_proto.stubs.tf_tensor_pb2 import TensorProto
from eagerfleet_proto.tensorflow import eager_rpc, tensors
from eagerfleet_proto.tensorflow.names import cpu_of
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise, gather
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.eager import items, rendezvous
from eagerfleet_worker.numpy_engine.eager.contexts import Contexts
from eagerfleet_worker.numpy_engine.eager.host import Host
from eagerfleet_worker.numpy_engine.transport.server import Reply, Server

# A caller may hear of a promotion before the spare itself does.
PROMOTION_SECONDS = 5.0
MIN_UNCOPIED_BYTES = 1 << 16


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
        server.add(eager_rpc.ENQUEUE, self._enqueue)
        server.add(eager_rpc.STREAMING_ENQUEUE, self._enqueue)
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

    def _enqueue(self, request: pb.EnqueueRequest, scope: Scope) -> Reply | Promise[pb.EnqueueResponse]:
        context = self._contexts.use(request.context_id)
        response = pb.EnqueueResponse()
        pending = [
            promise
            for item in request.queue
            if (promise := items.run_item(context, item, response.queue_response.add(), scope))
        ]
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
    elif isinstance(value, np.ndarray) and value.nbytes >= MIN_UNCOPIED_BYTES and not value.dtype.hasobject:
        # Protobuf would copy the elements three times, so they go to the socket straight from the array.
        content = tensors.raw_bytes(value)
        tensor = TensorProto(dtype=tensors.encode_dtype(value.dtype), tensor_shape=tensors.encode_shape(value.shape))
        head = tensor.SerializeToString() + _field_head(TensorProto.TENSOR_CONTENT_FIELD_NUMBER, len(content))
        return _field_head(pb.RecvTensorResponse.TENSOR_FIELD_NUMBER, len(head) + len(content)) + head, content
    else:
        tensors.encode(value, reply.tensor)
    return reply


def _field_head(number: int, size: int) -> bytes:
    """What protobuf puts before `size` bytes, or before a message of that size."""
    return tensors.encode_varint(number << 3 | 2) + tensors.encode_varint(size)
