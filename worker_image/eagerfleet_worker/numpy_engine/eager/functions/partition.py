"""Splits a graph into one function for each device, with a send and a receive on every edge between two of them.

Conditionals, loops and calls stay on the task that splits. Each run of one of their bodies is split in its turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs.tf_graph_pb2 import FunctionDef, NodeDef
from eagerfleet_proto.stubs.tf_tensor_pb2 import DT_FLOAT, DataType
from eagerfleet_proto.tensorflow import attrs, eager_rpc
from eagerfleet_proto.tensorflow.names import DeviceName
from eagerfleet_worker.numpy_engine.eager.functions.graph import ARGUMENT, Edge, Graph, Node, at_node
from eagerfleet_worker.numpy_engine.eager.view import View

LOOPS = ("While", "StatelessWhile")
_LOWERED = ("Switch", "_SwitchN", "Merge", "Enter")


class Location(NamedTuple):
    """Where an argument is."""

    # None if its value is at hand.
    kept_on: DeviceName | None = None
    # For a handle of a resource, the device of the resource.
    resource_on: DeviceName | None = None
    is_packed: bool = False


class Feed(NamedTuple):
    """An argument of the whole function that one of its parts takes."""

    argument: int
    # Whether a packed tensor is passed as such, and not as its part on the device.
    is_whole: bool


@dataclass
class Part:
    """The share of a function that runs on one device."""

    device: DeviceName
    definition: FunctionDef = field(default_factory=FunctionDef)
    feeds: list[Feed] = field(default_factory=list)
    # For each of its results, the index among the results of the whole function.
    results: list[int] = field(default_factory=list)


def place(
    graph: Graph, locations: Sequence[Location], default: DeviceName, view: View, is_call: Callable[[Node], bool]
) -> dict[Node, DeviceName]:
    """Each node's device: that of a resource it takes, or else the one it names, or else `default`."""
    homes = {
        Edge(node, 0): at.resource_on for node, at in zip(graph.arguments, locations, strict=True) if at.resource_on
    }
    devices = {}
    for node in graph.nodes:
        try:
            devices[node] = view.find(node.proto.device, default)
        except StatusError as error:
            raise at_node(node.name, error) from None
        held = {slot: homes[edge] for slot, edge in enumerate(node.inputs) if edge in homes}
        if held and not is_call(node):
            devices[node] = next(iter(held.values()))
        elif node.op == "Identity" and node.inputs and not node.proto.device:
            # TensorFlow puts one of these before each result, which is to stay where it was made.
            source = node.inputs[0].node
            if source in devices and not is_call(source):
                devices[node] = devices[source]
        if node.op in ("Identity", "IdentityN", *LOOPS):
            homes.update((Edge(node, slot), home) for slot, home in held.items())
        elif node.op == "VarHandleOp":
            homes[Edge(node, 0)] = devices[node]
    return devices


class Splitter:
    """Builds the parts of one graph. Use each splitter once."""

    def __init__(
        self,
        graph: Graph,
        locations: Sequence[Location],
        view: View,
        is_call: Callable[[Node], bool],
        type_of: Callable[[Edge], DataType],
    ) -> None:
        self._graph = graph
        self._arguments = {node: (index, locations[index]) for index, node in enumerate(graph.arguments)}
        self._view = view
        self._is_call = is_call
        self._type_of = type_of
        self._parts = {view.device: Part(view.device)}
        self._runs_on: dict[Node, DeviceName] = {}
        # The name that an edge, a feed, or the end of a node has on a device.
        self._names: dict[tuple[Edge | Feed | Node, DeviceName], str] = {}
        self._made = 0

    def split(self, devices: dict[Node, DeviceName]) -> list[Part]:
        """The parts for that placement of the nodes. The first is this task's own."""
        here = self._view.device
        self._runs_on = {node: here if self._is_call(node) else device for node, device in devices.items()}
        if any(node.op in _LOWERED for node in devices) and set(self._runs_on.values()) != {here}:
            raise StatusError(Code.UNIMPLEMENTED, "Splitting TensorFlow 1's control flow needs `engine: tensorflow`")
        for node, device in self._runs_on.items():
            inputs = [self._tensor(edge, device, is_whole=self._is_call(node)) for edge in node.inputs]
            inputs += [f"^{self._end(source, device)}" for source in node.controls if source.op != ARGUMENT]
            copy = self._add(device, NodeDef(name=node.name, op=node.op, input=inputs, device=str(devices[node])))
            for name in node.proto.attr:
                if name != "_class":  # It names nodes that may be elsewhere now.
                    copy.attr[name].CopyFrom(node.proto.attr[name])
        for index, edge in enumerate(self._graph.results):
            part = self._part(self._home(edge.node))
            name = self._new_name()
            part.definition.ret[name] = self._tensor(edge, part.device, is_whole=True)
            part.definition.signature.output_arg.add(name=name, type=self._type_of(edge))
            part.results.append(index)
        return list(self._parts.values())

    def _part(self, device: DeviceName) -> Part:
        return self._parts.get(device) or self._parts.setdefault(device, Part(device))

    def _home(self, node: Node) -> DeviceName:
        return self._arguments[node][1].kept_on or self._view.device if node.op == ARGUMENT else self._runs_on[node]

    def _new_name(self) -> str:
        self._made += 1
        return f"eagerfleet_{self._made}"

    def _add(self, device: DeviceName, node: NodeDef) -> NodeDef:
        definition = self._part(device).definition
        definition.signature.is_stateful = True
        definition.signature.control_output.append(node.name)
        definition.control_ret[node.name] = node.name
        definition.node_def.append(node)
        return definition.node_def[-1]

    def _make(self, device: DeviceName, op: str, inputs: list[str], **values: Any) -> NodeDef:
        node = NodeDef(name=self._new_name(), op=op, input=inputs, device=str(device), attr=attrs.encode_all(values))
        return self._add(device, node)

    def _tensor(self, edge: Edge, device: DeviceName, *, is_whole: bool = False) -> str:
        """What the tensor is called on `device`, after it has been brought there."""
        home = self._home(edge.node)
        if edge.node.op == ARGUMENT:
            index, location = self._arguments[edge.node]
            if location.kept_on in (None, device):
                return self._feed(Feed(index, is_whole and location.is_packed), self._type_of(edge), device)
        if home == device:
            return str(edge)
        if (edge, device) not in self._names:
            receiver = self._transfer(self._tensor(edge, home), self._type_of(edge), home, device)
            self._names[edge, device] = f"{receiver}:tensor:0"
        return self._names[edge, device]

    def _feed(self, feed: Feed, dtype: DataType, device: DeviceName) -> str:
        if (feed, device) not in self._names:
            name = self._names[feed, device] = self._new_name()
            self._part(device).feeds.append(feed)
            self._part(device).definition.signature.input_arg.add(name=name, type=dtype)
        return self._names[feed, device]

    def _end(self, node: Node, device: DeviceName) -> str:
        """A node on `device` that ends after `node` does."""
        home = self._home(node)
        if home == device:
            return node.name
        if (node, device) not in self._names:
            signal = self._make(home, "Const", [f"^{node.name}"], dtype=np.float32, value=np.zeros(0, np.float32))
            self._names[node, device] = self._transfer(f"{signal.name}:output:0", DT_FLOAT, home, device)
        return self._names[node, device]

    def _transfer(self, tensor: str, dtype: DataType, source: DeviceName, target: DeviceName) -> str:
        meeting = {
            "tensor_name": self._new_name(),
            "send_device": str(source),
            "send_device_incarnation": eager_rpc.signed(self._view.incarnations[source]),
            "recv_device": str(target),
            "client_terminated": False,
        }
        self._make(source, "_Send", [tensor], **meeting).attr["T"].type = dtype
        receiver = self._make(target, "_Recv", [], **meeting)
        receiver.attr["tensor_type"].type = dtype
        return receiver.name
