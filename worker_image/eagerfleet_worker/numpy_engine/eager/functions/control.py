"""The ops that run functions: calls, conditionals and loops."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from eagerfleet_proto.status import invalid
from eagerfleet_proto.tensorflow.attrs import Function as FunctionAttr
from eagerfleet_worker.numpy_engine.eager.functions.executor import branch_index
from eagerfleet_worker.numpy_engine.eager.functions.program import required

# Runs the function of that name.
Call = Callable[[str, list[Any]], list[Any]]


class ControlOp(NamedTuple):
    """An op that runs other functions. `run` is given the means to call them, its attributes and its inputs."""

    run: Callable[[Call, Mapping[str, Any], list[Any]], list[Any]]
    # The attribute that lists the types of its outputs.
    output_types: str


def _name(attrs: Mapping[str, Any], attribute: str) -> str:
    return required(attrs, attribute, FunctionAttr).name


def _only(values: list[Any]) -> Any:
    if len(values) != 1:
        raise invalid(f"A condition is one tensor, not {len(values)}")
    return values[0]


def _is_true(condition: Any) -> bool:
    """A scalar is true unless it is zero or empty, and any other tensor is true if it has elements."""
    if not isinstance(condition, np.ndarray):
        raise invalid("A condition cannot be a resource or a variant")
    return bool(condition.size if condition.ndim else condition.item())


def _call(call: Call, attrs: Mapping[str, Any], inputs: list[Any]) -> list[Any]:
    return call(_name(attrs, "f"), inputs)


def _if(call: Call, attrs: Mapping[str, Any], inputs: list[Any]) -> list[Any]:
    return call(_name(attrs, "then_branch" if _is_true(_only(inputs[:1])) else "else_branch"), inputs[1:])


def _case(call: Call, attrs: Mapping[str, Any], inputs: list[Any]) -> list[Any]:
    branches = required(attrs, "branches", list)
    if not branches or not isinstance(branches[0], FunctionAttr):
        raise invalid("Attribute 'branches' must list at least one function")
    return call(branches[branch_index(_only(inputs[:1]), len(branches))].name, inputs[1:])


def _while(call: Call, attrs: Mapping[str, Any], values: list[Any]) -> list[Any]:
    condition, body = _name(attrs, "cond"), _name(attrs, "body")
    while _is_true(_only(call(condition, values))):
        values = call(body, values)
    return values


CONTROL_OPS = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), ControlOp(_call, "Tout")),
    **dict.fromkeys(("If", "StatelessIf"), ControlOp(_if, "Tout")),
    **dict.fromkeys(("Case", "StatelessCase"), ControlOp(_case, "Tout")),
    **dict.fromkeys(("While", "StatelessWhile"), ControlOp(_while, "T")),
}
