"""TensorFlow's EagerService and WorkerService, under TensorFlow's own paths."""

from typing import Any

from eagerfleet_proto import rpc
from eagerfleet_proto.rpc import Method
from eagerfleet_proto.stubs import tf_eager_pb2 as pb

# A tensor is one message, and protobuf can hold no more than this.
MAX_MESSAGE_BYTES = (2 << 30) - 1
CHANNEL_OPTIONS: list[tuple[str, Any]] = list(
    (dict(rpc.CHANNEL_OPTIONS) | {"grpc.max_receive_message_length": MAX_MESSAGE_BYTES}).items()
)
# An operation with this id keeps no outputs: their values come back in the reply.
INLINE_OP_ID = -1
# The `physical_device_desc` by which a client tells the `numpy` engine from a stock server.
NUMPY_DEVICE = "engine: numpy"
# The engine's own op. It takes a variable's handle and a value, and assigns that only if the variable has none.
INITIALIZE_OP = "InitializeVariableOnce"

_EAGER = "/tensorflow.eager.EagerService/"
CREATE_CONTEXT = Method(_EAGER + "CreateContext", pb.CreateContextRequest, pb.CreateContextResponse)
UPDATE_CONTEXT = Method(_EAGER + "UpdateContext", pb.UpdateContextRequest, pb.UpdateContextResponse)
ENQUEUE = Method(_EAGER + "Enqueue", pb.EnqueueRequest, pb.EnqueueResponse)
STREAMING_ENQUEUE = Method(_EAGER + "StreamingEnqueue", pb.EnqueueRequest, pb.EnqueueResponse, "stream_stream")
WAIT_QUEUE_DONE = Method(_EAGER + "WaitQueueDone", pb.WaitQueueDoneRequest, pb.WaitQueueDoneResponse)
RUN_COMPONENT_FUNCTION = Method(
    _EAGER + "RunComponentFunction", pb.RunComponentFunctionRequest, pb.RunComponentFunctionResponse
)
KEEP_ALIVE = Method(_EAGER + "KeepAlive", pb.KeepAliveRequest, pb.KeepAliveResponse)
CLOSE_CONTEXT = Method(_EAGER + "CloseContext", pb.CloseContextRequest, pb.CloseContextResponse)

_WORKER = "/tensorflow.WorkerService/"
GET_STATUS = Method(_WORKER + "GetStatus", pb.GetStatusRequest, pb.GetStatusResponse)
RECV_TENSOR = Method(_WORKER + "RecvTensor", pb.RecvTensorRequest, pb.RecvTensorResponse)


def rendezvous_key(sender: str, incarnation: int, receiver: str, tensor_name: str) -> str:
    """Where a send and a receive meet outside any loop. `incarnation` is the sender's, signed or not."""
    return f"{sender};{incarnation % 2**64:016x};{receiver};{tensor_name};0:0"


def signed(number: int) -> int:
    """An incarnation as `send_device_incarnation` holds it, or a context id as the step id of its copies."""
    return number - 2**64 if number >= 2**63 else number
