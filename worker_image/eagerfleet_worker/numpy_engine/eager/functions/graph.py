"""A FunctionDef, checked and with its references resolved."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eagerfleet_proto.status import StatusError, invalid
from eagerfleet_proto.stubs.tf_graph_pb2 import AttrValue, FunctionDef, NodeDef
from eagerfleet_proto.tensorflow import attrs

# For each output of an op, the name of its argument and its index there.
Outputs = list[tuple[str, int]]
ARGUMENT = "_Arg"


@dataclass(eq=False, repr=False)
class Node:
    """One op of a function, or one of its arguments. `controls` must finish before it starts."""

    name: str
    op: str
    proto: NodeDef
    attrs: Mapping[str, Any]
    outputs: Outputs
    inputs: list[Edge] = field(default_factory=list)
    controls: list[Node] = field(default_factory=list)

    def sources(self) -> list[Node]:
        """All nodes that this one waits for, through data or control edges."""
        return [edge.node for edge in self.inputs] + self.controls


class Edge(NamedTuple):
    """One output of a node. Its `str` is the reference that a FunctionDef uses."""

    node: Node
    output: int

    def __str__(self) -> str:
        if self.node.op == ARGUMENT:
            return self.node.name
        argument, index = self.node.outputs[self.output]
        return f"{self.node.name}:{argument}:{index}"


class Graph(NamedTuple):
    """A function's arguments, the nodes that have to run, and its results."""

    arguments: list[Node]
    # Each comes after its sources, but for the edges that close a loop.
    nodes: list[Node]
    results: list[Edge]


def at_node(name: str, error: StatusError) -> StatusError:
    """Tags an error with a node. TensorFlow's client replaces the tag with the line of Python that made the node."""
    return StatusError(error.code, f"{error}\n\t [[{{{{node {name}}}}}]]")


def read(
    definition: FunctionDef,
    outputs_of: Callable[[str, Mapping[str, Any]], Outputs],
    is_stateful: Callable[[str], bool],
) -> Graph:
    """Builds a function's graph, without the nodes that have no effect and lead to no result."""
    arguments = [
        Node(each.name, ARGUMENT, NodeDef(attr={"T": AttrValue(type=each.type)}), {}, [("output", 0)])
        for each in definition.signature.input_arg
    ]
    body = [_read_node(proto, outputs_of) for proto in definition.node_def]
    named = {node.name: node for node in (*arguments, *body)}
    if len(named) != len(arguments) + len(body):
        raise invalid("Two nodes or arguments have the same name")
    for node in body:
        for text in node.proto.input:
            if text.startswith("^"):
                node.controls.append(_find(named, text[1:]))
            else:
                node.inputs += _edges(named, text)
    results = []
    for output in definition.signature.output_arg:
        edges = _edges(named, definition.ret[output.name]) if output.name in definition.ret else []
        if len(edges) != 1:
            raise invalid(f"The result {output.name!r} must be one tensor, not {len(edges)}")
        results += edges
    roots = [node for node in body if is_stateful(node.op)]
    roots += [_find(named, name) for name in definition.control_ret.values()] + [edge.node for edge in results]
    needed = _ancestors(roots)
    return Graph(arguments, _in_order([node for node in body if node in needed]), results)


def without_twins(graph: Graph, is_repeatable: Callable[[str], bool]) -> Graph:
    """Eliminates common subexpressions: equal nodes with equal sources become one. Rewires `graph`'s nodes."""
    first: dict[object, Node] = {}
    twins: dict[Node, Node] = {}

    def rewired(edges: list[Edge]) -> list[Edge]:
        return [Edge(twins.get(node, node), output) for node, output in edges]

    for node in graph.nodes:
        node.inputs, node.controls = rewired(node.inputs), [twins.get(each, each) for each in node.controls]
        if is_repeatable(node.op):
            values = ((name, value.SerializeToString()) for name, value in node.proto.attr.items() if name[:1] != "_")
            key = node.op, frozenset(values), tuple(node.inputs), frozenset(node.controls)
            if first.setdefault(key, node) is not node:
                twins[node] = first[key]
    return Graph(graph.arguments, [node for node in graph.nodes if node not in twins], rewired(graph.results))


def _read_node(proto: NodeDef, outputs_of: Callable[[str, Mapping[str, Any]], Outputs]) -> Node:
    try:
        if proto.op == ARGUMENT:
            raise invalid("A function's arguments belong in its signature")
        decoded = attrs.decode_all(proto.attr)
        return Node(proto.name, proto.op, proto, decoded, outputs_of(proto.op, decoded))
    except StatusError as error:
        raise at_node(proto.name, error) from None


def _find(named: Mapping[str, Node], name: str) -> Node:
    if name not in named:
        raise invalid(f"There is no node or argument {name!r}")
    return named[name]


def _edges(named: Mapping[str, Node], text: str) -> list[Edge]:
    """Reads `argument`, `node:output:index`, or `node:output`, which is the whole of a list."""
    name, _, rest = text.partition(":")
    node = _find(named, name)
    if node.op == ARGUMENT and rest in ("", "0"):
        return [Edge(node, 0)]
    wanted, _, number = rest.partition(":")
    edges = [Edge(node, output) for output, (argument, _) in enumerate(node.outputs) if argument == wanted]
    if number:
        edges = edges[int(number) :][:1] if number.isascii() and number.isdigit() and len(number) < 10 else []
    if not edges:
        raise invalid(f"The node {name!r} has no output {rest!r}")
    return edges


def _ancestors(roots: Iterable[Node]) -> set[Node]:
    found = set(roots)
    frontier = list(found)
    while frontier:
        fresh = set(frontier.pop().sources()) - found
        found |= fresh
        frontier += fresh
    return found


def _in_order(nodes: list[Node]) -> list[Node]:
    waiting = dict.fromkeys(nodes, 0)
    consumers: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for source in node.sources():
            if source.op != ARGUMENT and (source.op, node.op) != ("NextIteration", "Merge"):
                waiting[node] += 1
                consumers[source].append(node)
    ordered = [node for node in nodes if not waiting[node]]
    for node in ordered:
        for consumer in consumers[node]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                ordered.append(consumer)
    if len(ordered) < len(nodes):
        raise invalid(f"The graph has a cycle before {next(node.name for node in nodes if waiting[node])!r}")
    return ordered
