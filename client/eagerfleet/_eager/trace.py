"""Records ops as the nodes of a FunctionDef, where they would otherwise run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eagerfleet._eager.op import Op
from eagerfleet._eager.tensor import Content, OpRunner, Tensor
from eagerfleet._errors import Error
from eagerfleet_proto.stubs.tf_graph_pb2 import FunctionDef, GraphDef
from eagerfleet_proto.tensorflow import attrs, tensors
from eagerfleet_proto.tensorflow.names import DeviceName
from eagerfleet_proto.tensorflow.tensors import Array, DType


@dataclass(frozen=True)
class RunMetadata:
    """One call of a function, and its graph by the full name of each device."""

    function: str
    partition_graphs: dict[str, GraphDef]


@dataclass(frozen=True)
class Symbol(Content):
    """The content of a tensor while a function is traced: a name in the graph, with no value."""

    trace: Trace
    # An argument's name, or `node:output:index`.
    name: str
    known_shape: tuple[int, ...] | None = None

    @property
    def has_shape(self) -> bool:
        """True only for the function's arguments, because tracing infers no shapes."""
        return self.known_shape is not None

    @property
    def shape(self) -> tuple[int, ...]:
        """An argument's shape. Raises Error for any other tensor."""
        if self.known_shape is None:
            raise Error("while a function is traced only its arguments have shapes; for this one, run the op Shape")
        return self.known_shape

    def fetch(self) -> Array:
        """Always raises Error, because nothing has run yet."""
        raise Error("a tensor has no value while its function is traced: return it, and read it afterwards")


class Trace:
    """The graph of one function while its Python body runs."""

    def __init__(
        self, dispatcher: OpRunner, name: str, home: DeviceName, custom_devices: Container[DeviceName]
    ) -> None:
        self.function = FunctionDef()
        self.function.signature.name = name
        # Where the call goes, and where its outputs end up.
        self.home = home
        # Tensors from outside that the body uses. They are passed after the arguments.
        self.captured: dict[Tensor, str] = {}
        self.devices = {home}
        self._dispatcher = dispatcher
        self._custom_devices = custom_devices
        # The device and the type of every tensor in the graph, by name.
        self._sources: dict[str, tuple[DeviceName, DType]] = {}
        self._last_effect: str | None = None

    def argument(self, like: Tensor) -> Tensor:
        """Declares the next argument, with the type and shape of `like`, and returns its symbolic tensor."""
        symbol = Symbol(self, self._declare(like.dtype, self.home), like.shape)
        return Tensor(self._dispatcher, like.dtype, self.home, symbol)

    def add(self, op: Op, inputs: Sequence[Tensor], device: DeviceName) -> list[Tensor]:
        """Appends an op as a node, and returns symbolic tensors for its outputs."""
        if op.signature is None or device in self._custom_devices:
            raise Error(f"{op.name} on {device} cannot be traced: a graph holds TensorFlow's ops, on tasks")
        names = [self._name_of(tensor, device) for tensor in inputs]
        # Ops with effects run in the order of the program.
        if op.signature.is_stateful and self._last_effect:
            names.append(f"^{self._last_effect}")
        node = self._node(op.name, names, device, op.message.attrs)
        if op.signature.is_stateful:
            self._last_effect = node
        outputs = [
            f"{node}:{argument.name}:{index}"
            for argument in op.signature.outputs
            for index in range(op.signature.length(argument, op.attrs))
        ]
        typed = list(zip(outputs, op.output_dtypes, strict=True))
        self._sources |= {name: (device, dtype) for name, dtype in typed}
        return [Tensor(self._dispatcher, dtype, device, Symbol(self, name)) for name, dtype in typed]

    def finish(self, results: Sequence[Tensor]) -> Op:
        """Ends the graph with `results` as its outputs, and returns the op that calls it."""
        signature = self.function.signature
        for index, result in enumerate(results):
            source = self._name_of(result, self.home)
            node = self._node("Identity", [source], self.home, attrs.encode_all({"T": result.dtype}))
            signature.output_arg.add(name=f"result_{index}", type=tensors.encode_dtype(result.dtype))
            self.function.ret[f"result_{index}"] = f"{node}:output:0"
        if self._last_effect:
            signature.is_stateful = True
            signature.control_output.append("effects")
            self.function.control_ret["effects"] = self._last_effect
        tasks = frozenset(device.owner for device in self.devices if device.owner)
        return Op(signature.name, {}, [result.dtype for result in results], function=self.function, tasks=tasks)

    def partitions(self) -> dict[str, GraphDef]:
        """Each device's nodes, with a `_Send` and a `_Recv` wherever a tensor goes from one device to another."""
        graphs: dict[str, GraphDef] = defaultdict(GraphDef)
        arrivals: dict[tuple[str, str], str] = {}

        def add(device: str, op: str, name: str, inputs: Sequence[str] = (), **settings: Any) -> None:
            graphs[device].node.add(name=name, op=op, device=device, input=inputs, attr=attrs.encode_all(settings))

        def local_name(name: str, device: str) -> str:
            if name.startswith("^") or str(self._sources[name][0]) == device:
                return name
            if (name, device) not in arrivals:
                sender, dtype = str(self._sources[name][0]), self._sources[name][1]
                edge = arrivals[name, device] = f"edge_{len(arrivals)}"
                meeting = {"tensor_name": edge, "send_device": sender, "recv_device": device}
                add(sender, "_Send", f"send_{edge}", [name], T=dtype, **meeting)
                add(device, "_Recv", edge, tensor_type=dtype, **meeting)
            return arrivals[name, device]

        for index, argument in enumerate(self.function.signature.input_arg):
            device, dtype = self._sources[argument.name]
            add(str(device), "_Arg", argument.name, T=dtype, index=index)
        for node in self.function.node_def:
            inputs = [local_name(name, node.device) for name in node.input]
            graphs[node.device].node.add(name=node.name, op=node.op, device=node.device, input=inputs, attr=node.attr)
        return dict(graphs)

    def _declare(self, dtype: DType, device: DeviceName) -> str:
        arguments = self.function.signature.input_arg
        name = arguments.add(name=f"argument_{len(arguments)}", type=tensors.encode_dtype(dtype)).name
        self._sources[name] = (device, dtype)
        self.devices.add(device)
        return name

    def _node(self, op: str, inputs: Sequence[str], device: DeviceName, settings: Any) -> str:
        nodes = self.function.node_def
        self.devices.add(device)
        return nodes.add(
            name=f"{op.lstrip('_')}_{len(nodes)}", op=op, input=inputs, device=str(device), attr=settings
        ).name

    def _name_of(self, tensor: Tensor, user: DeviceName) -> str:
        content = tensor.content
        if isinstance(content, Symbol) and content.trace is self:
            return content.name
        if isinstance(content, np.ndarray):
            node = self._node("Const", [], user, attrs.encode_all({"value": content, "dtype": tensor.dtype}))
            self._sources[f"{node}:output:0"] = (user, tensor.dtype)
            return f"{node}:output:0"
        if tensor not in self.captured:
            self.captured[tensor] = self._declare(
                tensor.dtype, tensor.place if tensor.dtype == tensors.RESOURCE else self.home
            )
        return self.captured[tensor]
