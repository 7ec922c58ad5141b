"""Creates, updates and closes the contexts of this task."""

from __future__ import annotations

import threading
import time
from typing import Any

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_worker.numpy_engine import limits
from eagerfleet_worker.numpy_engine.eager.context import Context
from eagerfleet_worker.numpy_engine.eager.functions.library import Function, Library
from eagerfleet_worker.numpy_engine.eager.host import Host
from eagerfleet_worker.numpy_engine.eager.view import View
from eagerfleet_worker.numpy_engine.kernels import Environment, Resources


class ClientContext(Context):
    """A context, with the functions that its client has registered and a cache of its ops."""

    def __init__(self, host: Host, request: pb.CreateContextRequest, view: View, env: Environment) -> None:
        super().__init__(host, request, view, env)
        self.functions: dict[str, Function] = {}
        # Single ops with their kernels bound, by device, name and attributes. The most recently used comes last.
        self.prepared: dict[bytes, Any] = {}

    def library(self) -> Library:
        """Resolves the names of ops and functions. It is not stored, since that would make a reference cycle."""
        return Library(self, self.functions)

    def close(self, why: str) -> None:
        """Also drops the functions and the cache."""
        super().close(why)
        self.functions.clear()
        self.prepared.clear()


class Contexts:
    """All open contexts, by the id that their client chose."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = threading.RLock()
        self._by_id: dict[int, ClientContext] = {}

    def all(self) -> list[ClientContext]:
        """A snapshot, which is safe to iterate while contexts come and go."""
        return list(self._by_id.values())

    def use(self, context_id: int) -> ClientContext:
        """The context with that id, whose keep-alive starts again. ABORTED if there is none."""
        context = self._by_id.get(context_id)
        if not context:
            raise StatusError(
                Code.ABORTED,
                f"Unable to find a context_id matching the specified one ({context_id}). "
                "The task was restarted, or the context was closed or stayed idle beyond its keep-alive",
            )
        context.used_at = time.monotonic()
        return context

    def create(self, request: pb.CreateContextRequest) -> ClientContext:
        """Opens a context, in place of any older one with the same id."""
        host = self._host
        view = View.of(request.server_def, request.cluster_device_attributes, host.config.incarnation)
        resources = Resources() if request.server_def.default_session_config.isolate_session_state else host.resources
        context = ClientContext(host, request, view, Environment(str(view.device), resources, host.config.file_roots))
        with self._lock:
            if older := self._by_id.get(context.id):
                if context.view_id < older.view_id:
                    raise invalid(f"Context {context.id} is at view {older.view_id}, which is after {context.view_id}")
                self._close(older, "it was made anew")
            if request.clear_existing_contexts:
                for other in self.all():
                    self._close(other, "another client cleared the existing contexts")
            if len(self._by_id) >= limits.CONTEXTS:
                raise limits.exceeded(limits.CONTEXTS, "contexts")
            host.rendezvous.open(context.step_id, context)
            self._by_id[context.id] = context
        return context

    def update(self, request: pb.UpdateContextRequest) -> ClientContext:
        """Moves a context to its next view of the cluster. Views must come in order."""
        with self._lock:
            context = self.use(request.context_id)
            if request.context_view_id != context.view_id + 1:
                raise invalid(
                    f"Context {context.id} is at view {context.view_id}, and cannot go to {request.context_view_id}"
                )
            if request.HasField("server_def"):
                incarnation = self._host.config.incarnation
                context.update(
                    View.of(request.server_def, request.cluster_device_attributes, incarnation, context.view)
                )
            context.view_id = request.context_view_id
        return context

    def close(self, request: pb.CloseContextRequest) -> None:
        """Closes a context, unless the request is older than its view: the task may have been removed and added."""
        with self._lock:
            context = self._by_id.get(request.context_id)
            if context and request.context_view_id >= context.view_id:
                self._close(context, "it was closed")

    def collect_idle(self) -> None:
        """Closes the contexts that have been unused for longer than their keep-alive."""
        with self._lock:
            now = time.monotonic()
            for context in self.all():
                if 0 < context.keep_alive < now - context.used_at:
                    self._close(context, f"it was idle for {context.keep_alive} s")

    def _close(self, context: ClientContext, why: str) -> None:
        del self._by_id[context.id]
        context.close(why)
