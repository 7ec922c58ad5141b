"""Writes the signatures of TensorFlow's ops, from its registry, and the lists of the ops that have a kernel."""

import collections
import contextlib
import importlib
import json
import math
import pkgutil
import textwrap
from pathlib import Path
from typing import Any

from eagerfleet_proto.tensorflow.signatures import TABLE
from eagerfleet_proto.tensorflow.tensors import TYPE_NUMBERS
from eagerfleet_worker.numpy_engine.kernels import families
from eagerfleet_worker.numpy_engine.kernels.registry import IMPLEMENTATIONS
from eagerfleet_worker.numpy_engine.kernels.table import FAMILIES

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
TYPE_NAMES = {number: name for name, number in TYPE_NUMBERS.items()}

INTRODUCTION = """\
<!-- Written by tools/generate_ops.py. -->
# Ops of the numpy engine

A `numpy` task has kernels for these {count} ops. It also runs function calls, control flow, and sends and receives:
see [the numpy engine](numpy-engine.md). Any other op fails with UNIMPLEMENTED. To run it, give the job
`engine: tensorflow` or [add a kernel](kernels.md#add-a-kernel).
"""


def load_families() -> dict[str, str]:
    """Returns the first line of each family's description."""
    names = [module.name for module in pkgutil.iter_modules(families.__path__)]
    return {name: importlib.import_module(f"{families.__name__}.{name}").__doc__.splitlines()[0] for name in names}


def page() -> str:
    descriptions = load_families()
    sections = [INTRODUCTION.format(count=len(IMPLEMENTATIONS))]
    for family, description in sorted(descriptions.items()):
        ops = ", ".join(f"`{op}`" for op, kernel in sorted(IMPLEMENTATIONS.items()) if kernel.family == family)
        sections.append(f"## {description.rstrip('.')}\n\n{textwrap.fill(ops, 120)}\n")
    return "\n".join(sections)


def _argument(definition: Any) -> str:
    kind = definition.type_attr or definition.type_list_attr or TYPE_NAMES[definition.type]
    return f"{definition.name} {kind} {definition.number_attr}".strip()


def _default(kind: str, value: Any) -> Any:
    if kind == "list(type)":
        return [TYPE_NAMES[number] for number in value.list.type]
    if kind.startswith("list"):
        return [*value.list.i, *value.list.f, *value.list.b, *(text.decode() for text in value.list.s)]
    if kind == "shape":
        return "unknown" if value.shape.unknown_rank else [dim.size for dim in value.shape.dim]
    if kind == "float":
        return value.f if math.isfinite(value.f) else str(value.f)
    return {"type": TYPE_NAMES.get(value.type), "string": value.s.decode(), "int": value.i, "bool": value.b}.get(kind)


def _types_with_kernels(attribute: str, kernels: list[Any]) -> set[int]:
    found: set[int] = set()
    for kernel in kernels:
        constraints = [c.allowed_values.list.type for c in kernel.constraint if c.name == attribute]
        found.update(constraints[0] if constraints else TYPE_NAMES)
    return found


def _attribute(definition: Any, kernels: list[Any]) -> dict[str, Any]:
    entry: dict[str, Any] = {"kind": definition.type}
    if definition.HasField("default_value"):
        entry["default"] = _default(definition.type, definition.default_value)
    if definition.has_minimum:
        entry["minimum"] = definition.minimum
    allowed = definition.allowed_values.list
    if allowed.s or allowed.type:
        entry["allowed"] = [text.decode() for text in allowed.s] or sorted(
            {TYPE_NAMES[number] for number in allowed.type if number in TYPE_NAMES}
        )
    if definition.type == "type" and kernels:
        lacking = set(allowed.type or TYPE_NAMES) - _types_with_kernels(definition.name, kernels)
        if names := sorted(TYPE_NAMES[number] for number in lacking if number in TYPE_NAMES):
            entry["lacking"] = names
    return entry


def _one_a_line(entries: dict[str, Any]) -> str:
    lines = [f'"{op}": {json.dumps(entry, separators=(",", ":"))}' for op, entry in sorted(entries.items())]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _definitions() -> dict[str, Any]:
    from tensorflow.core.framework import op_def_pb2
    from tensorflow.python.client import pywrap_tf_session as session

    return {op.name: op for op in op_def_pb2.OpList.FromString(session.TF_GetBuffer(session.TF_GetAllOpList())).op}


def signatures() -> str:
    from tensorflow.python.framework import kernels

    on_cpu = collections.defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        # A client picks the ops that start with `_` to suit its own processor, so this one's limits do not count.
        if kernel.device_type == "CPU" and not kernel.op.startswith("_"):
            on_cpu[kernel.op].append(kernel)
    entries = {}
    for op, definition in _definitions().items():
        # KeyError: the op needs a type that we lack.
        with contextlib.suppress(KeyError):
            entries[op] = {
                "inputs": [_argument(argument) for argument in definition.input_arg],
                "outputs": [_argument(argument) for argument in definition.output_arg],
                "attrs": {attribute.name: _attribute(attribute, on_cpu[op]) for attribute in definition.attr},
            } | ({"stateful": True} if definition.is_stateful else {})
    return _one_a_line(entries)


def family_of_each_op() -> str:
    load_families()
    return _one_a_line({op: implementation.family for op, implementation in IMPLEMENTATIONS.items()})


GENERATED = {TABLE: signatures, FAMILIES: family_of_each_op, PAGE: page}

if __name__ == "__main__":
    for path, generate in GENERATED.items():
        path.write_text(generate())
