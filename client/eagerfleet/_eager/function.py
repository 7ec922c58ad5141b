"""Python functions that are traced once and then run on the tasks, as graphs."""

from __future__ import annotations

import functools
import re
import secrets
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from eagerfleet._eager.dispatch import Dispatcher
from eagerfleet._eager.fleet import Fleet
from eagerfleet._eager.op import Op
from eagerfleet._eager.tensor import Operand, Tensor
from eagerfleet._eager.trace import RunMetadata, Trace
from eagerfleet._errors import Error

MAX_TRACES = 64


@dataclass(frozen=True)
class _Traced:
    trace: Trace
    call: Op
    # What the body returned, with symbols for tensors.
    results: Any


def map_leaves(change: Callable[[Any], Any], nest: Any) -> Any:
    """Applies `change` to each leaf of nested lists, tuples and dicts, and keeps the nesting."""
    if isinstance(nest, dict):
        return {key: map_leaves(change, value) for key, value in nest.items()}
    if isinstance(nest, list | tuple):
        items = [map_leaves(change, item) for item in nest]
        return getattr(nest, "_make", type(nest))(items)
    return change(nest)


def _leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, nest)
    return found


class Function:
    """A Python function that runs on the tasks as a graph. `Context.function` makes one.

    It is traced again for each new set of types and shapes of its tensors, and of values of its other arguments.
    """

    def __init__(self, dispatcher: Dispatcher, body: Callable[..., Any]) -> None:
        functools.update_wrapper(self, body, updated=())
        self._dispatcher = dispatcher
        self._body = body
        self._traces: dict[Hashable, _Traced] = {}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        dispatcher, scope = self._dispatcher, self._dispatcher.scope
        given = map_leaves(self._as_argument, (arguments, keywords))
        inputs = [leaf for leaf in _leaves(given) if isinstance(leaf, Tensor)]
        home = dispatcher.place(inputs, stays_with_variables=False)
        # A tape, a custom device and an outer trace each need to see the ops one by one.
        if scope.tapes or scope.trace is not None or home in dispatcher.custom_devices:
            return self._body(*given[0], **given[1])
        key = (home, scope.device, repr(map_leaves(lambda _: None, given)), *map(_kind_of, _leaves(given)))
        traced = self._traces.pop(key, None) or self._trace(
            Trace(dispatcher, self._new_name(), home, dispatcher.custom_devices), given
        )
        self._traces[key] = traced
        for unused in list(self._traces)[:-MAX_TRACES]:
            self._traces.pop(unused, None)
        if scope.metadata is not None:
            scope.metadata.append(RunMetadata(traced.call.name, traced.trace.partitions()))
        with scope.changed(device=home):
            outputs = iter(dispatcher.dispatch(traced.call, [*inputs, *traced.trace.captured]))
        return map_leaves(lambda leaf: next(outputs) if isinstance(leaf, Tensor) else leaf, traced.results)

    def _as_argument(self, leaf: Any) -> Any:
        return self._dispatcher.tensor(leaf) if isinstance(leaf, np.ndarray | np.generic | Tensor) else leaf

    def _new_name(self) -> str:
        readable = re.sub(r"\W", "", getattr(self._body, "__name__", ""), flags=re.ASCII)
        return f"traced_{readable}_{secrets.token_hex(6)}"

    def _trace(self, trace: Trace, given: Any) -> _Traced:
        arguments, keywords = map_leaves(lambda leaf: trace.argument(leaf) if isinstance(leaf, Tensor) else leaf, given)
        with self._dispatcher.scope.changed(trace=trace):
            returned = self._body(*arguments, **keywords)
            results = map_leaves(lambda leaf: leaf.read() if isinstance(leaf, Operand) else leaf, returned)
        call = trace.finish([leaf for leaf in _leaves(results) if isinstance(leaf, Tensor)])
        weakref.finalize(call, _unregister, self._dispatcher.fleet, call.name)
        return _Traced(trace, call, results)


def _kind_of(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf.dtype, leaf.shape
    if not isinstance(leaf, Hashable):
        raise Error(f"an argument of a traced function is a tensor, an array or hashable, unlike {leaf!r}")
    # 0.0 equals -0.0, and NaN not even itself.
    return type(leaf), leaf.hex() if isinstance(leaf, float) else leaf


def _unregister(fleet: Fleet, name: str) -> None:
    for link in fleet.links:
        link.unregister(name)
