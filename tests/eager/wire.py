"""A bare client of the eager protocol, on grpcio, for saying exactly what a test means to say."""

import itertools
import secrets
import socket
import struct
from contextlib import contextmanager

import grpc
import hpack
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.stubs.tf_graph_pb2 import FunctionDef, NodeDef
from eagerfleet_proto.stubs.tf_server_pb2 import DeviceAttributes
from eagerfleet_proto.tensorflow import attrs, eager_rpc, serverdef, tensors
from eagerfleet_proto.tensorflow.names import cpu_of
from eagerfleet_worker.numpy_engine.transport import frames

A, B = "worker/0", "worker/1"
TIMEOUT = 60
STREAM = frames.header_block((":path", eager_rpc.STREAMING_ENQUEUE.path))


def device(task):
    return str(cpu_of(Task.parse(task)))


@contextmanager
def refused(code, text=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert (caught.value.code().name, text in caught.value.details()) == (code, True), caught.value.details()


def raw_connection(engine):
    connection = socket.create_connection(("127.0.0.1", engine.port), timeout=TIMEOUT)
    connection.sendall(frames.PREFACE + frames.frame(frames.SETTINGS, 0, 0))
    return connection


def outcome(peer):
    """The data and the code of the first call that ends."""
    data, decoder = b"", hpack.Decoder()
    with peer.makefile("rb") as reader:
        while True:
            head, flags, _ = struct.unpack(">IBI", reader.read(9))
            payload = reader.read(head >> 8)
            if head & 0xFF == frames.DATA:
                data += payload
            elif head & 0xFF == frames.HEADERS and flags & frames.END_STREAM:
                return data[5:], Code(int(dict(decoder.decode(payload))["grpc-status"]))


def metric(engine, name, **labels):
    samples = (sample for family in text_string_to_metric_families(engine.metrics()) for sample in family.samples)
    return sum(s.value for s in samples if s.name == f"eagerfleet_engine_{name}" and labels.items() <= s.labels.items())


def node(name, op, *inputs, on="", **values):
    return NodeDef(name=name, op=op, input=inputs, device=on and device(on), attr=attrs.encode_all(values))


def const(name, value, **options):
    value = np.asarray(value)
    return node(name, "Const", value=value, dtype=value.dtype, **options)


def function(name, arguments, nodes, results):
    """`arguments` maps names to types, and `results` maps references to types."""
    definition = FunctionDef(signature={"name": name}, node_def=nodes)
    for argument, dtype in arguments.items():
        definition.signature.input_arg.add(name=argument, type=tensors.encode_dtype(np.dtype(dtype)))
    for index, (reference, dtype) in enumerate(results.items()):
        definition.signature.output_arg.add(name=f"result{index}", type=tensors.encode_dtype(np.dtype(dtype)))
        definition.ret[f"result{index}"] = reference
    return definition


class Session:
    """One context, on some or all tasks of a fleet."""

    def __init__(self, fleet, *, tasks=None, context_id=None, isolate=False, timeout_ms=0, **options):
        self.fleet = fleet
        self.id = context_id or secrets.randbits(64)
        self.view_id = options.pop("context_view_id", 0)
        self._tasks, self._isolate, self._timeout_ms = tasks, isolate, timeout_ms
        self._ids = itertools.count(1)
        self._channels = {}
        self._incarnations = {}
        for task in self.tasks:
            self.create(task, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for task in self.tasks:
            if self.fleet[task].process.poll() is None:
                self.close_context(task)
        self.hang_up()

    def hang_up(self):
        for channel in self._channels.values():
            channel.close()

    @property
    def tasks(self):
        return self._tasks or [str(task) for task in self.fleet.addresses]

    def stub(self, task, method):
        engine = self.fleet[task]
        if engine.incarnation not in self._channels:
            self._channels[engine.incarnation] = grpc.insecure_channel(engine.address, eager_rpc.CHANNEL_OPTIONS)
        return method.on(self._channels[engine.incarnation])

    def call(self, task, method, **fields):
        return self.stub(task, method)(method.request(**fields), timeout=TIMEOUT)

    def _cluster(self, task):
        addresses = {Task.parse(each): self.fleet[each].address for each in self.tasks}
        server_def = serverdef.server_def(addresses, Task.parse(task))
        server_def.default_session_config.operation_timeout_in_ms = self._timeout_ms
        server_def.default_session_config.isolate_session_state = self._isolate
        devices = [DeviceAttributes(name=device(each), incarnation=self.fleet[each].incarnation) for each in self.tasks]
        ids = {"context_id": self.id, "context_view_id": self.view_id}
        return {"server_def": server_def, "cluster_device_attributes": devices, **ids}

    def create(self, task, **options):
        self._incarnations[task] = self.fleet[task].incarnation
        return self.call(task, eager_rpc.CREATE_CONTEXT, **self._cluster(task) | options)

    def update(self):
        self.view_id += 1
        for task in self.tasks:
            if self._incarnations.get(task) == self.fleet[task].incarnation:
                self.call(task, eager_rpc.UPDATE_CONTEXT, **self._cluster(task))
            else:
                self.create(task)

    def keep_alive(self, task):
        return self.call(task, eager_rpc.KEEP_ALIVE, context_id=self.id).context_view_id

    def close_context(self, task, view_id=None):
        view_id = self.view_id if view_id is None else view_id
        self.call(task, eager_rpc.CLOSE_CONTEXT, context_id=self.id, context_view_id=view_id)

    def request(self, *items):
        return pb.EnqueueRequest(context_id=self.id, queue=items)

    def start(self, task, *items):
        return self.stub(task, eager_rpc.ENQUEUE).future(self.request(*items), timeout=TIMEOUT)

    def enqueue(self, task, *items):
        return self.stub(task, eager_rpc.ENQUEUE)(self.request(*items), timeout=TIMEOUT).queue_response

    def stream(self, task, *items):
        requests = (self.request(item) for item in items)
        return self.stub(task, eager_rpc.STREAMING_ENQUEUE)(requests, timeout=TIMEOUT)

    def op(self, name, *inputs, inline=False, is_function=False, **values):
        operation = pb.Operation(name=name, attrs=attrs.encode_all(values), is_function=is_function)
        operation.id = eager_rpc.INLINE_OP_ID if inline else next(self._ids)
        for each in inputs:
            if isinstance(each, pb.RemoteTensorHandle):
                operation.op_inputs.add(remote_handle=each)
            else:
                operation.op_inputs.add(tensor=tensors.encode(np.asarray(each)))
        return pb.QueueItem(operation=operation)

    def handle(self, task, item, dtype="float64"):
        dtype = tensors.encode_dtype(tensors.dtype_named(dtype))
        return pb.RemoteTensorHandle(op_id=item.operation.id, device=device(task), dtype=dtype)

    def keep(self, task, name, *inputs, **values):
        """Runs an op, and returns a handle to its first output."""
        item = self.op(name, *inputs, **values)
        self.enqueue(task, item)
        return self.handle(task, item, "resource" if name == "VarHandleOp" else "float64")

    def value(self, task, name, *inputs, **values):
        (reply,) = self.enqueue(task, self.op(name, *inputs, inline=True, **values))
        return tensors.decode(reply.tensor[0]).tolist()

    def read(self, task, variable):
        return self.value(task, "ReadVariableOp", variable, dtype=np.float64)

    def variable(self, task, name, value=None):
        handle = self.keep(task, "VarHandleOp", shared_name=name, dtype=np.float64, shape=tensors.Shape(()))
        if value is not None:
            self.keep(task, "AssignVariableOp", handle, value)
        return handle

    def register(self, task, *definitions):
        self.enqueue(task, *(pb.QueueItem(register_function={"function_def": each}) for each in definitions))

    def meeting(self, source, target, name="t"):
        """The attributes that a send and its receive share."""
        incarnation = eager_rpc.signed(self.fleet[source].incarnation)
        ends = {"send_device": device(source), "recv_device": device(target)}
        return {"tensor_name": name, "send_device_incarnation": incarnation, **ends}
