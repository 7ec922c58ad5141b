"""Works out what a traced function does with its resources, from its FunctionDef. Pure."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

# The name of the node that counts the draws of the iterator op which depends on it.
DRAW_COUNTER = "eagerfleet_draw"

# Ops that call functions, and how many of their inputs come before the functions' arguments.
_CALLS = {"PartitionedCall": 0, "StatefulPartitionedCall": 0, "While": 0, "StatelessWhile": 0}
_CALLS.update(dict.fromkeys(("If", "StatelessIf", "Case", "StatelessCase"), 1))
# Ops whose outputs are their inputs, as far as those are resources.
_PASSING = ("Identity", "IdentityN", "While", "StatelessWhile")
_READS = ("ReadVariableOp", "ResourceGather", "VarIsInitializedOp", "VariableShape", "DisableCopyOnRead")
_WRITES = (
    "Assign",
    "ResourceApply",
    "ResourceSparseApply",
    "ResourceScatter",
    "ResourceStridedSliceAssign",
    "ResourceCountUpTo",
    "RngReadAndSkip",
    "RngSkip",
    "Stateful",
)
_DRAWS = ("IteratorGetNext",)
_RANDOM = (
    "Random",
    "TruncatedNormal",
    "ParameterizedTruncatedNormal",
    "Multinomial",
    "SampleDistortedBoundingBox",
    "CudnnRNN",
)
# Stateful ops that a replay may leave out: what they do is either done already, or changes nothing.
_HARMLESS = (
    "Assert",
    "Print",
    "Timestamp",
    "CheckNumerics",
    "Write",
    "FlushSummaryWriter",
    "LookupTableFind",
    "LookupTableSize",
    "Mutex",
    "ConsumeMutexLock",
    "NcclAllReduce",
    "Empty",
)


class Draw(NamedTuple):
    """A place where a function takes an element from an iterator."""

    # Positions among the function's inputs.
    counter: int | None
    iterator: int | None
    node: Any


@dataclass
class Effects:
    """What a function does, with all that it calls."""

    # Positions among its inputs.
    written: set[int] = field(default_factory=set)
    # The keys of its collectives, which depend on how many ran before it was traced.
    keys: set[int] = field(default_factory=set)
    draws: list[Draw] = field(default_factory=list)
    has_collective: bool = False
    # It draws numbers from a seeded stream whose position only the kernel knows.
    has_seeded_stream: bool = False
    is_checkpointing: bool = False
    # An op whose effect a replay could not make up for.
    obstacle: str = ""


class Analyser:
    """Remembers each function that it has seen."""

    def __init__(self, definition_of: Callable[[str], Any], is_stateful: Callable[[str], bool | None]) -> None:
        """`is_stateful` takes the type of a node, and gives None for one that is the name of a function."""
        self._definition_of = definition_of
        self._is_stateful = is_stateful
        self._known: dict[str, Effects] = {}

    def effects_of(self, name: str) -> Effects:
        """Those of the function with this name."""
        if name not in self._known:
            definition, effects = self._definition_of(name), Effects()
            self._known[name] = effects
            nodes = {node.name: node for node in definition.node_def}
            arguments = {each.name: at for at, each in enumerate(definition.signature.input_arg)}

            def origin(tensor: str) -> int | None:
                node, _, output = tensor.partition(":")
                while output and node in nodes and nodes[node].op in _PASSING:
                    node, _, output = nodes[node].input[int(output.rpartition(":")[2])].partition(":")
                return None if output else arguments.get(node)

            for node in nodes.values():
                self._add(effects, node, nodes, origin)
        return self._known[name]

    def _add(self, effects: Effects, node: Any, nodes: dict[str, Any], origin: Callable[[str], int | None]) -> None:
        op = node.op
        is_stateful = self._is_stateful(op)
        if op in _CALLS or is_stateful is None:
            named = [each.name for value in node.attr.values() for each in (value.func, *value.list.func) if each.name]
            for callee in named if op in _CALLS else [op]:
                _merge(effects, self.effects_of(callee), [origin(each) for each in node.input[_CALLS.get(op, 0) :]])
        elif not is_stateful or op.startswith((*_READS, *_HARMLESS)):
            return
        elif op.startswith("Collective"):
            effects.has_collective = True
            effects.keys |= {at for at in map(origin, node.input[1:]) if at is not None}
        elif op.startswith(_DRAWS):
            counters = (nodes[each[1:]] for each in node.input if each.startswith("^") and DRAW_COUNTER in each)
            counter = next(
                (
                    origin(each.input[0])
                    for each in counters
                    if node.name.startswith(each.name.rpartition("/")[0] + "/")
                ),
                None,
            )
            effects.draws.append(Draw(counter, origin(node.input[0]), node))
        elif op.startswith(_WRITES) and origin(node.input[0]) is not None:
            effects.written |= {at for at in map(origin, node.input) if at is not None}
        elif op.startswith(_RANDOM) and "Dataset" not in op:
            effects.has_seeded_stream |= any(name in node.attr and node.attr[name].i for name in ("seed", "seed2"))
        else:
            effects.is_checkpointing |= op in ("SaveV2", "RestoreV2", "MergeV2Checkpoints")
            effects.obstacle = effects.obstacle or op


def _merge(effects: Effects, inner: Effects, origins: list[int | None]) -> None:
    def outer(at: int | None) -> int | None:
        return None if at is None else origins[at]

    written = {origins[at] for at in inner.written}
    effects.written |= {at for at in written if at is not None}
    effects.draws += [Draw(outer(each.counter), outer(each.iterator), each.node) for each in inner.draws]
    effects.keys |= {at for at in map(outer, inner.keys) if at is not None}
    effects.has_collective |= inner.has_collective
    effects.has_seeded_stream |= inner.has_seeded_stream
    effects.is_checkpointing |= inner.is_checkpointing
    effects.obstacle = (
        effects.obstacle or inner.obstacle or ("a write to a resource that it makes" if None in written else "")
    )
