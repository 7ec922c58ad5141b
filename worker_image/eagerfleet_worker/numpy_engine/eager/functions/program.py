"""A graph in the form that the executor runs."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from eagerfleet_proto.status import StatusError, invalid
from eagerfleet_proto.stubs.tf_graph_pb2 import AttrValue
from eagerfleet_proto.tensorflow import eager_rpc
from eagerfleet_worker.numpy_engine.eager.functions.graph import Graph, Node, at_node

T = TypeVar("T")
CONTROL = -1


class Kind(enum.Enum):
    """How the executor treats an instruction. SWITCH to NEXT_ITERATION are TensorFlow's control flow ops."""

    KERNEL = enum.auto()
    # Calls functions, or waits for peers.
    SLOW = enum.auto()
    SEND = enum.auto()
    RECEIVE = enum.auto()
    PASS = enum.auto()
    TRIGGER = enum.auto()
    SWITCH = enum.auto()
    MERGE = enum.auto()
    ENTER = enum.auto()
    EXIT = enum.auto()
    NEXT_ITERATION = enum.auto()
    RESULT = enum.auto()


class Primitive(NamedTuple):
    """An op that the executor itself carries out."""

    kind: Kind
    # None for any number.
    inputs: int | None
    outputs: tuple[str, ...]


PRIMITIVES = {
    **dict.fromkeys(("_Send", "_HostSend", "Send"), Primitive(Kind.SEND, 1, ())),
    **dict.fromkeys(("_Recv", "_HostRecv", "Recv"), Primitive(Kind.RECEIVE, 0, ("tensor",))),
    "LoopCond": Primitive(Kind.PASS, 1, ("output",)),
    "ControlTrigger": Primitive(Kind.TRIGGER, 0, ()),
    "Switch": Primitive(Kind.SWITCH, 2, ("output_false", "output_true")),
    "_SwitchN": Primitive(Kind.SWITCH, 2, ("outputs",)),
    "Merge": Primitive(Kind.MERGE, None, ("output", "value_index")),
    "Enter": Primitive(Kind.ENTER, 1, ("output",)),
    "Exit": Primitive(Kind.EXIT, 1, ("output",)),
    "NextIteration": Primitive(Kind.NEXT_ITERATION, 1, ("output",)),
}
# These are too common to spend a kernel call on.
_PASSES = {"Identity": 1, "NoOp": 0}


class Loop(NamedTuple):
    """A loop's frame: its name, how many Enter nodes feed it, and how many iterations may overlap."""

    name: str
    entrances: int
    parallel_iterations: int


class Entrance(NamedTuple):
    """An Enter node's loop. A constant one gives its tensor to every iteration, and any other to the first."""

    loop: Loop
    is_constant: bool


@dataclass(eq=False, slots=True, repr=False)
class Instruction:
    """One node, ready to run, with the instructions that consume its outputs."""

    name: str
    kind: Kind
    # By kind: what runs it, a rendezvous key without its frame, a number of outputs, an Entrance, a result's index.
    detail: Any = None
    inputs: int = 0
    controls: int = 0
    # Each consumer, with its input and our output. Both are CONTROL for a control edge.
    consumers: list[tuple[Instruction, int, int]] = field(default_factory=list)


class Program(NamedTuple):
    """A compiled graph, with its numbers of results and of nodes."""

    # Its outputs are the arguments. Every node without inputs has a control edge from it.
    start: Instruction
    results: int
    size: int


def required(attrs: Mapping[str, Any], name: str, kind: type[T], default: T | None = None) -> T:
    """An attribute that must be present and of that type, or else INVALID_ARGUMENT."""
    value = attrs.get(name, default)
    if not isinstance(value, kind):
        raise invalid(f"Attribute {name!r} is missing, or is no {kind.__name__}")
    return value


def transfer_key(protos: Mapping[str, AttrValue]) -> str:
    """The rendezvous key of a send or a receive, outside any loop."""
    for name in ("send_device", "send_device_incarnation", "recv_device", "tensor_name"):
        if name not in protos:
            raise invalid(f"Attribute {name!r} is missing")
    return eager_rpc.rendezvous_key(
        protos["send_device"].s.decode(errors="replace"),
        protos["send_device_incarnation"].i,
        protos["recv_device"].s.decode(errors="replace"),
        protos["tensor_name"].s.decode(errors="replace"),
    )


def compile_graph(graph: Graph, bind: Callable[[Node], tuple[Kind, Any]]) -> Program:
    """Turns nodes into linked instructions. `bind` gives what runs a node that is not primitive."""
    start = Instruction("arguments", Kind.PASS)
    entrances = Counter(str(node.attrs.get("frame_name")) for node in graph.nodes if node.op == "Enter")
    instructions = {}
    for node in graph.nodes:
        try:
            kind, detail = _classify(node, entrances, bind)
        except StatusError as error:
            raise at_node(node.name, error) from None
        instructions[node] = Instruction(node.name, kind, detail, len(node.inputs), len(node.controls))
    positions = {argument: position for position, argument in enumerate(graph.arguments)}

    def connect(source: Node, output: int, consumer: Instruction, slot: int) -> None:
        if source in positions:
            start.consumers.append((consumer, slot, CONTROL if slot == CONTROL else positions[source]))
        else:
            instructions[source].consumers.append((consumer, slot, output))

    for node, instruction in instructions.items():
        for slot, edge in enumerate(node.inputs):
            connect(*edge, instruction, slot)
        for source in node.controls:
            connect(source, CONTROL, instruction, CONTROL)
        if not node.sources():
            instruction.controls = 1
            start.consumers.append((instruction, CONTROL, CONTROL))
    for index, edge in enumerate(graph.results):
        connect(*edge, Instruction(f"result {index}", Kind.RESULT, index, inputs=1), 0)
    return Program(start, len(graph.results), len(graph.nodes))


def _classify(node: Node, entrances: Mapping[str, int], bind: Callable[[Node], tuple[Kind, Any]]) -> tuple[Kind, Any]:
    if _PASSES.get(node.op) == len(node.inputs):
        return Kind.PASS, None
    if node.op not in PRIMITIVES:
        return bind(node)
    kind, inputs, _ = PRIMITIVES[node.op]
    if len(node.inputs) != (max(len(node.inputs), 1) if inputs is None else inputs):
        raise invalid(f"{node.op} cannot take {len(node.inputs)} inputs")
    if kind in (Kind.SEND, Kind.RECEIVE):
        return kind, transfer_key(node.proto.attr).removesuffix("0:0")
    if kind is Kind.ENTER:
        name = required(node.attrs, "frame_name", str)
        loop = Loop(name, entrances[name], max(required(node.attrs, "parallel_iterations", int, 10), 1))
        return kind, Entrance(loop, required(node.attrs, "is_constant", bool, False))
    return kind, len(node.outputs)
