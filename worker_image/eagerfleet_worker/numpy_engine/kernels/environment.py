"""What a kernel can reach besides its inputs: variables, other resources, and files."""

import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.tensorflow.tensors import Array, ResourceHandle
from eagerfleet_worker.numpy_engine.kernels.streams import Streams

# The `shared_name` by which TensorFlow asks for a new resource every time.
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

R = TypeVar("R")


class Variable:
    """A variable's value and lock. Hold `lock` to change `value`. An array that was read never changes afterwards."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # None until the first assignment.
        self.value: Any = None
        # Which rows have changed since `take_changed_rows`, and the array of which that is known.
        self.changes: tuple[Array, weakref.ref[Array]] | None = None

    def writable(self, rows: Array | None = None) -> Array:
        """The value, to be changed in place under `lock`, at those rows or anywhere. It is copied first if shared."""
        changed = self._changed_rows() if self.changes and rows is not None else None
        flags = self.value.flags
        private = flags.owndata and flags.writeable and flags.c_contiguous
        del flags
        if not private or self._references() > _UNSHARED:
            self.value = self.value.copy()
        if changed is not None:
            changed[rows] = True
        self.changes = None if changed is None else (changed, weakref.ref(self.value))
        return self.value  # type: ignore[no-any-return]

    def take_changed_rows(self) -> Array:
        """The rows that may have changed since the last call, which at first are all. Hold `lock`."""
        changed = self._changed_rows()
        self.changes = np.zeros(len(self.value), bool), weakref.ref(self.value)
        return np.arange(len(self.value)) if changed is None else np.flatnonzero(changed)

    def _changed_rows(self) -> Array | None:
        return self.changes[0] if self.changes and self.changes[1]() is self.value else None

    def _references(self) -> int:
        return sys.getrefcount(self.value)


def _references_when_unshared() -> int:
    variable = Variable()
    variable.value = np.zeros(1)
    return variable._references()


_UNSHARED = _references_when_unshared()


class Resources:
    """The resources that one context sees. Contexts that share variables by name share one of these."""

    # A handle may come back from another task, or another context, as no more than a name.
    _anonymous: ClassVar[weakref.WeakValueDictionary[str, Any]] = weakref.WeakValueDictionary()

    def __init__(self) -> None:
        self.named: dict[tuple[str, str], Any] = {}

    def adopt(self, handle: ResourceHandle, resource: object) -> ResourceHandle:
        """Returns a handle under a new name, which keeps `resource` alive."""
        name = f"_Anonymous{uuid.uuid4().hex}"
        self._anonymous[name] = resource
        return replace(handle, name=name, owned=resource)

    def find(self, handle: ResourceHandle) -> Any:
        """The resource behind a handle, or None."""
        return handle.owned or self.named.get((handle.container, handle.name)) or self._anonymous.get(handle.name)

    def find_or_create(self, handle: ResourceHandle, create: Callable[[], Any]) -> Any:
        """The resource behind a handle, created if it has a shared name and does not exist yet."""
        if found := self.find(handle):
            return found
        if handle.name.startswith("_Anonymous"):
            raise missing(handle)
        return self.named.setdefault((handle.container, handle.name), create())

    def discard(self, handle: ResourceHandle) -> bool:
        """Removes a resource that is shared by name. False if there was none."""
        return self.named.pop((handle.container, handle.name), None) is not None


def missing(handle: ResourceHandle, code: Code = Code.NOT_FOUND) -> StatusError:
    """The error for a handle whose resource does not exist."""
    return StatusError(
        code, f"Could not find variable {handle.name} in container {handle.container}: deleted, or never initialized"
    )


@dataclass(frozen=True)
class Environment:
    """One context's device, resources and file roots, for the kernels that take `env`."""

    # The full name of the device that runs the op.
    device: str
    resources: Resources = field(default_factory=Resources)
    file_roots: Sequence[str] = ()
    # How far each seeded random op has drawn. Keep one Environment for the life of a context, so that it draws on.
    streams: Streams = field(default_factory=Streams)

    def resource(self, handle: ResourceHandle, kind: type[R], *, create: bool = False) -> R:
        """The resource behind a handle, which must be on this device and of that kind."""
        if handle.owned is None and handle.device != self.device:
            raise invalid(
                f"Trying to access resource {handle.name} located in device {handle.device} from {self.device}"
            )
        found = self.resources.find_or_create(handle, kind) if create else self.resources.find(handle)
        if found is None:
            raise missing(handle)
        if not isinstance(found, kind):
            raise invalid(f"Resource {handle.name} is a {type(found).__name__}, not a {kind.__name__}")
        return found

    def variable(self, handle: ResourceHandle) -> Variable:
        """A variable that has a value."""
        variable = self.resource(handle, Variable)
        if variable.value is None:
            raise missing(handle)
        return variable
