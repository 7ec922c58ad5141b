"""Runs one op on its task, bringing its inputs there straight from the tasks that hold them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eagerfleet._eager.fleet import Fleet
from eagerfleet._eager.link import Link
from eagerfleet._eager.op import Op
from eagerfleet._eager.tensor import Content
from eagerfleet._errors import OpError, TaskLostError, reported
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import eager_rpc, tensors
from eagerfleet_proto.tensorflow.names import DeviceName, cpu_of
from eagerfleet_proto.tensorflow.tensors import RESOURCE, Array, DType


class Handle(Content):
    """A tensor that a task keeps for as long as this object lives."""

    __slots__ = ("_shape", "device", "dtype", "link", "message", "mirrors")

    def __init__(self, link: Link, device: DeviceName, dtype: DType, shape: tuple[int, ...], key: tuple[int, int]):
        self.link, self.device, self.dtype, self._shape = link, device, dtype, shape
        name = str(device)
        self.message = pb.RemoteTensorHandle(
            op_id=key[0], output_num=key[1], device=name, op_device=name, dtype=tensors.encode_dtype(dtype)
        )
        # The same value on the other tasks that have needed it.
        self.mirrors: dict[Link, Handle] = {}

    def __del__(self) -> None:
        if not self.link.loss:
            self.link.garbage.append(self.message)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that the task reported when it made the tensor."""
        return self._shape

    def fetch(self) -> Array:
        """Copies the value from its task."""
        return evaluate(self.link, Op("Identity", {"T": self.dtype}, [self.dtype]), [self], self.device)[0]


Input = Array | Handle


def run(fleet: Fleet, op: Op, inputs: Sequence[Input], device: DeviceName, *, inline: bool) -> Sequence[Input]:
    """Runs an op, and once more on the successor if its task is lost and that is safe.

    With `inline` the outputs come back as arrays, and the task keeps nothing.
    """
    task = device.owner
    assert task is not None

    def attempt(link: Link) -> Sequence[Input]:
        peers = [fleet.link(peer) for peer in op.tasks if peer != task]
        if peers or op.is_collective:
            link.meet(peers, fleet.addresses if op.is_collective else None)
        for peer in peers:
            peer.meet(other for other in (link, *peers) if other is not peer)
        sent = op.on_stock if op.on_stock and link.is_stock else op
        if sent.function is not None:
            link.register(sent.function)
        return evaluate(link, sent, inputs, device) if inline else execute(link, sent, inputs, device, peers)

    _check_held(inputs)
    link = fleet.link(task)
    try:
        return attempt(link)
    except TaskLostError:
        if not link.loss or op.is_collective or op.tasks - {task}:
            raise
    # The op's effects were lost with the task, so it is safe to repeat. Only once, as it may have killed the task.
    _check_held(inputs)
    return attempt(fleet.link(task))


def execute(
    link: Link, op: Op, inputs: Sequence[Input], device: DeviceName, peers: Sequence[Link] = ()
) -> list[Handle]:
    """Runs an op whose outputs stay on the task, and returns handles to them."""
    op_id = next(link.terms.op_ids)
    answer = _send(link, op, inputs, device, op_id, peers)
    if len(answer.shape) != len(op.output_dtypes):
        raise OpError(Code.INVALID_ARGUMENT, f"{op.name} has {len(answer.shape)} outputs, not {len(op.output_dtypes)}")
    return [
        Handle(link, device, dtype, tensors.decode_shape(shape), (op_id, index))
        for index, (dtype, shape) in enumerate(zip(op.output_dtypes, answer.shape, strict=True))
    ]


def evaluate(link: Link, op: Op, inputs: Sequence[Input], device: DeviceName) -> list[Array]:
    """Runs an op whose outputs come back in the reply, as arrays."""
    answer = _send(link, op, inputs, device, eager_rpc.INLINE_OP_ID, ())
    with reported():
        return [tensors.decode_array(tensor) for tensor in answer.tensor]


def _send(
    link: Link, op: Op, inputs: Sequence[Input], device: DeviceName, op_id: int, peers: Sequence[Link]
) -> pb.QueueResponse:
    _check_held(inputs)
    if device not in link.devices:
        raise OpError(Code.INVALID_ARGUMENT, f"there is no {device}; its task has {', '.join(map(str, link.devices))}")
    arrived = [value if isinstance(value, np.ndarray) else _on(link, value, op) for value in inputs]
    if sum(value.nbytes for value in arrived if isinstance(value, np.ndarray)) >= eager_rpc.MAX_MESSAGE_BYTES:
        raise OpError(Code.RESOURCE_EXHAUSTED, f"{op.name}: one message holds less than 2 GiB of inputs")
    message = op.message
    request = link.new_request()
    operation = request.queue.add().operation
    operation.CopyFrom(message)
    operation.id, operation.device = op_id, str(device)
    for value in arrived:
        if isinstance(value, np.ndarray):
            tensors.encode(value, operation.op_inputs.add().tensor)
        else:
            operation.op_inputs.add(remote_handle=value.message)
    return link.send(request, peers)


def _check_held(inputs: Sequence[Input]) -> None:
    for value in inputs:
        if isinstance(value, Handle):
            value.link.check()


def _on(link: Link, handle: Handle, op: Op) -> Handle:
    # A function reaches a variable where it is.
    if handle.link is link or (op.function is not None and handle.dtype == RESOURCE):
        return handle
    if link not in handle.mirrors:
        handle.mirrors = {held: mirror for held, mirror in handle.mirrors.copy().items() if not held.loss}
        handle.mirrors[link] = _transfer(handle, link)
    return handle.mirrors[link]


def _transfer(handle: Handle, link: Link) -> Handle:
    source, target = handle.link, cpu_of(link.task)
    link.meet([source])
    meeting = {
        "tensor_name": f"copy_{next(link.terms.op_ids)}",
        "send_device": str(handle.device),
        "send_device_incarnation": eager_rpc.signed(source.devices[handle.device].incarnation),
        "recv_device": str(target),
        "client_terminated": False,
    }
    execute(source, Op("_Send", meeting | {"T": handle.dtype}, []), [handle], handle.device)
    return execute(link, Op("_Recv", meeting | {"tensor_type": handle.dtype}, [handle.dtype]), [], target, [source])[0]
