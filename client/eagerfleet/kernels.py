"""Adds ops to the `numpy` engine. Name the module that defines them in the job's `kernels`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

__all__ = ["kernel"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_REGISTERED: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {}


def kernel(op: str, *, outputs: Sequence[str] = ("output",)) -> Callable[[_Function], _Function]:
    """Makes a function the kernel of `op`, in place of any built-in one.

    The function gets the op's inputs as read-only NumPy arrays, and the attributes that its keyword-only parameters
    name. It returns an array, or a tuple with one array for each name in `outputs`. A ValueError or TypeError reaches
    the caller as an invalid argument. Several threads may call the function at once.
    """
    if not isinstance(op, str) or not op.isidentifier():
        raise ValueError(f'Expected the name of an op, as in @kernel("MyOp"), but got {op!r}')
    if isinstance(outputs, str) or len(set(outputs)) != len(outputs):
        raise ValueError(f"outputs must be a list of distinct names, unlike {outputs!r}")

    def register(function: _Function) -> _Function:
        if op in _REGISTERED:
            raise ValueError(f"The op {op} already has a kernel in {_REGISTERED[op][0].__module__}")
        _REGISTERED[op] = function, tuple(outputs)
        return function

    return register


def registered() -> Mapping[str, tuple[Callable[..., Any], tuple[str, ...]]]:
    """The function and the output names of each op registered so far. The engine reads this after its imports."""
    return _REGISTERED
