"""Registered functions, and what each name of an op means inside one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs.tf_eager_pb2 import RegisterFunctionOp
from eagerfleet_proto.stubs.tf_graph_pb2 import FunctionDef
from eagerfleet_proto.stubs.tf_tensor_pb2 import DT_RESOURCE, DataType
from eagerfleet_proto.tensorflow import eager_rpc, tensors
from eagerfleet_proto.tensorflow.names import DeviceName
from eagerfleet_proto.tensorflow.signatures import signature_of
from eagerfleet_worker.numpy_engine import limits
from eagerfleet_worker.numpy_engine.eager.context import Argument, CallSite, Context, Invocation, Packed, Remote
from eagerfleet_worker.numpy_engine.eager.functions import graph, partition
from eagerfleet_worker.numpy_engine.eager.functions.control import CONTROL_OPS
from eagerfleet_worker.numpy_engine.eager.functions.graph import Edge, Graph, Node, Outputs
from eagerfleet_worker.numpy_engine.eager.functions.partition import Location
from eagerfleet_worker.numpy_engine.eager.functions.plan import Plan
from eagerfleet_worker.numpy_engine.eager.functions.program import PRIMITIVES, Kind, Program, compile_graph, required
from eagerfleet_worker.numpy_engine.eager.provided_ops import OpCall
from eagerfleet_worker.numpy_engine.kernels.streams import Streams

MAX_PLANS = 256
_AT_HAND, _PACKED = Location(), Location(is_packed=True)


class Library:
    """The ops and functions that a function can name: those that came with it, and those of its context."""

    def __init__(self, context: Context, registered: dict[str, Function]) -> None:
        self.context = context
        self.own: dict[str, Function] = {}
        self._registered = registered

    def register(self, request: RegisterFunctionOp) -> None:
        """Stores a function unparsed: TensorFlow sends each to every task, whether or not it will run there."""
        name = request.function_def.signature.name
        if not name:
            raise invalid("A function must have a name")
        if (known := self._registered.get(name)) and known.definition == request.function_def:
            known.registrations += 1
            return
        library = Library(self.context, self._registered)
        library.own.update((each.signature.name, Function(each, library)) for each in request.library.function)
        self._registered[name] = Function(request.function_def, library)

    def remove(self, name: str) -> None:
        """Undoes one registration. After the last, the function and its parts on other tasks are freed."""
        if function := self._registered.get(name):
            function.registrations -= 1
            if not function.registrations:
                self._registered.pop(name, None)
                for each in (function, *function.library.own.values()):
                    each.forget_plans()

    def _function(self, name: str) -> Function | None:
        return self.own.get(name) or self._registered.get(name)

    def find(self, name: str) -> Function:
        """The function of that name, or NOT_FOUND."""
        if function := self._function(name):
            return function
        raise StatusError(
            Code.NOT_FOUND,
            f"'{name}' is neither a type of a primitive operation nor a name of a function registered on this task",
        )

    def is_call(self, node: Node) -> bool:
        """Whether the node runs other functions, as a call, a conditional or a loop does."""
        return node.op in CONTROL_OPS or self._function(node.op) is not None

    def outputs(self, op: str, attrs: Mapping[str, Any]) -> Outputs:
        """The names by which other nodes refer to an op's outputs."""
        engine = self.context.host
        if op == "_SwitchN":
            return _numbered("outputs", max(required(attrs, "num_outs", int), 1))
        if named := PRIMITIVES.get(op) or engine.provided.get(op):
            return [(name, 0) for name in named.outputs]
        if op in CONTROL_OPS:
            return _numbered("output", len(required(attrs, CONTROL_OPS[op].output_types, list)))
        if function := self._function(op):
            return [(each.name, 0) for each in function.definition.signature.output_arg]
        return [(each.name, each.position) for each in engine.kernels.outputs(op, attrs)]

    def type_of(self, edge: Edge) -> DataType:
        """The type of a tensor, which a send and a receive have to declare."""
        node = edge.node
        if node.op == graph.ARGUMENT:
            return node.proto.attr["T"].type
        if node.op in CONTROL_OPS:
            return _as_type(node.attrs[CONTROL_OPS[node.op].output_types][edge.output])
        if function := self._function(node.op):
            return function.definition.signature.output_arg[edge.output].type
        dtype = None
        if node.op not in self.context.host.provided and node.op not in PRIMITIVES:
            dtype = self.context.host.kernels.outputs(node.op, node.attrs)[edge.output].dtype
        # For an op without a signature, these are the customary names of its result's type.
        customary = (node.attrs[name] for name in ("tensor_type", "T", "dtype") if name in node.attrs)
        return _as_type(next(customary, None) if dtype is None else dtype)

    def bind(self, op: str, attrs: Mapping[str, Any], device: str, node: str = "") -> tuple[Kind, Any]:
        """What runs the op. If it calls functions, their nodes go to `device` unless they name another."""
        if op in CONTROL_OPS:
            return Kind.SLOW, partial(self._run_control, op, attrs, device, node)
        if self._function(op):
            return Kind.SLOW, lambda invocation, inputs: self._call(invocation, device, node, op, inputs)
        if op in self.context.host.provided:
            return Kind.SLOW, partial(self._run_provided, op, attrs)
        return Kind.KERNEL, self.context.host.kernels.lookup(op).bind(attrs)

    def _call(self, invocation: Invocation, device: str, node: str, name: str, arguments: list[Any]) -> list[Any]:
        context, scope, step_id, outer = invocation
        if outer and len(outer.path) >= limits.CALL_DEPTH:
            raise limits.exceeded(limits.CALL_DEPTH, "nested calls")
        site = outer and CallSite(outer.streams, (*outer.path, f"{node} {name}"))
        default = context.view.find(device, context.view.device)
        return self.find(name).call(Invocation(context, scope, step_id, site), arguments, default)

    def _run_control(
        self, op: str, attrs: Mapping[str, Any], device: str, node: str, invocation: Invocation, inputs: list[Any]
    ) -> list[Any]:
        outputs = CONTROL_OPS[op].run(partial(self._call, invocation, device, node), attrs, inputs)
        if len(outputs) != len(declared := required(attrs, CONTROL_OPS[op].output_types, list)):
            raise invalid(f"{op} declares {len(declared)} outputs, but its function gave {len(outputs)}")
        return outputs

    def _run_provided(self, op: str, attrs: Mapping[str, Any], invocation: Invocation, inputs: list[Any]) -> list[Any]:
        context, view = self.context, self.context.view
        call = OpCall(
            inputs,
            attrs,
            context.env.device,
            view.task,
            context.id,
            view.addresses,
            context.env.resources,
            invocation.scope,
        )
        return list(context.host.provided[op].run(call))

    def read(self, definition: FunctionDef) -> Graph:
        """Parses a function, resolving the names of its ops in this library."""
        return graph.read(definition, self.outputs, _is_stateful)

    def compile(self, whole: Graph) -> Program:
        """Turns a graph that runs wholly on this task into a program, with its kernels bound."""
        return compile_graph(graph.without_twins(whole, self._is_repeatable), self._bind_node)

    def _is_repeatable(self, op: str) -> bool:
        """Reads of a variable that wait for the same things may as well happen at the same moment."""
        is_kernel = op in self.context.host.kernels and not self._function(op)
        return is_kernel and (op == "ReadVariableOp" or not _is_stateful(op))

    def _bind_node(self, node: Node) -> tuple[Kind, Any]:
        kind, run = self.bind(node.op, node.attrs, node.proto.device, node.name)
        if kind is Kind.KERNEL and (node.attrs.get("seed") or node.attrs.get("seed2")):
            return Kind.SLOW, partial(_draw, run, node.name)
        if node.op == "Const" and kind is Kind.KERNEL:
            constant = run(self.context.env, [])
            return kind, lambda _env, _inputs: constant
        return kind, run


class Function:
    """A registered function, with a cached plan for each placement of its arguments."""

    def __init__(self, definition: FunctionDef, library: Library) -> None:
        self.definition = definition
        self.library = library
        self.name = definition.signature.name
        self.registrations = 1
        # For the calls that no other function makes.
        self.site = CallSite({})
        self._arity = len(definition.signature.input_arg)
        self._component: Program | None = None
        self._plans: dict[tuple[DeviceName, tuple[Location, ...]], Plan] = {}

    def component(self, arguments: Sequence[Argument]) -> Program:
        """The function as a part of one that someone else has split: all of it runs here."""
        self._check_arity(arguments)
        if not self._component:
            self._component = self.library.compile(self.library.read(self.definition))
        return self._component

    def call(
        self,
        invocation: Invocation,
        arguments: Sequence[Argument],
        default: DeviceName,
        op_id: int = eager_rpc.INLINE_OP_ID,
    ) -> list[Any]:
        """Runs the function, split across tasks if need be. Nodes that name no device go to `default`."""
        self._check_arity(arguments)
        context = invocation.context
        key = default, tuple([_locate(context, argument) for argument in arguments])
        plan = self._plans.get(key)
        if not plan or not plan.is_usable(context):
            if plan:
                plan.retire(context)
            elif len(self._plans) >= MAX_PLANS:
                self.forget_plans()
            plan = self._plans[key] = self._plan(context, *key)
        return plan.run(Invocation(*invocation[:3], invocation.site or self.site), arguments, op_id)

    def forget_plans(self) -> None:
        """Drops the cached plans, and removes their parts from other tasks."""
        plans, self._plans = self._plans, {}
        for plan in plans.values():
            plan.retire(self.library.context)

    def _check_arity(self, arguments: Sequence[Argument]) -> None:
        if len(arguments) != self._arity:
            raise invalid(f"The function {self.name} takes {self._arity} arguments, not {len(arguments)}")

    def _plan(self, context: Context, default: DeviceName, locations: tuple[Location, ...]) -> Plan:
        library, view = self.library, context.view
        whole = library.read(self.definition)
        devices = partition.place(whole, locations, default, view, library.is_call)
        if set(devices.values()) <= {view.device} and not any(at.kept_on or at.is_packed for at in locations):
            return Plan(context, self.name, library.compile(whole))
        parts = partition.Splitter(whole, locations, view, library.is_call, library.type_of).split(devices)
        return Plan(context, self.name, library.compile(library.read(parts[0].definition)), parts)


def _draw(run: Any, node: str, invocation: Invocation, inputs: list[Any]) -> Any:
    """Runs a seeded random op from the stream of its node, which lasts as long as the function is registered."""
    assert invocation.site
    streams, path = invocation.site
    return run(replace(invocation.context.env, streams=streams.setdefault((*path, node), Streams())), inputs)


def _locate(context: Context, argument: Argument) -> Location:
    if isinstance(argument, tensors.ResourceHandle):
        return Location(resource_on=context.view.find(argument.device, context.view.device))
    if isinstance(argument, Remote):
        return Location(argument.device, argument.device if argument.handle.dtype == DT_RESOURCE else None)
    return _PACKED if isinstance(argument, Packed) else _AT_HAND


def _is_stateful(op: str) -> bool:
    signature = signature_of(op)
    return not signature or signature.is_stateful


def _numbered(name: str, count: int) -> Outputs:
    if count > limits.OUTPUTS_PER_NODE:
        raise limits.exceeded(limits.OUTPUTS_PER_NODE, "outputs of one node")
    return [(name, index) for index in range(count)]


def _as_type(value: Any) -> DataType:
    if not isinstance(value, np.dtype):
        raise invalid("The type of a tensor that passes between tasks is not among its op's attributes")
    return tensors.encode_dtype(value)
