"""The contexts of this task: their making, updates and end."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_worker.numpy_engine.eager import limits
from eagerfleet_worker.numpy_engine.eager.context import Context
from eagerfleet_worker.numpy_engine.eager.view import View
from eagerfleet_worker.numpy_engine.kernels import Environment, Resources

if TYPE_CHECKING:
    from eagerfleet_worker.numpy_engine.eager.engine import Engine


class Contexts:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.RLock()
        self._by_id: dict[int, Context] = {}

    def all(self) -> list[Context]:
        return list(self._by_id.values())

    def use(self, context_id: int) -> Context:
        context = self._by_id.get(context_id)
        if not context:
            raise StatusError(
                Code.ABORTED,
                f"Unable to find a context_id matching the specified one ({context_id}). "
                "The task was restarted, or the context was closed or stayed idle beyond its keep-alive",
            )
        context.used_at = time.monotonic()
        return context

    def create(self, request: pb.CreateContextRequest) -> Context:
        engine = self._engine
        view = View.of(request.server_def, request.cluster_device_attributes, engine.config.incarnation)
        resources = Resources() if request.server_def.default_session_config.isolate_session_state else engine.resources
        context = Context(engine, request, view, Environment(str(view.device), resources, engine.config.file_roots))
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
            engine.rendezvous.open(context.step_id, context)
            self._by_id[context.id] = context
        return context

    def update(self, request: pb.UpdateContextRequest) -> Context:
        with self._lock:
            context = self.use(request.context_id)
            if request.context_view_id != context.view_id + 1:
                raise invalid(
                    f"Context {context.id} is at view {context.view_id}, and cannot go to {request.context_view_id}"
                )
            if request.HasField("server_def"):
                incarnation = self._engine.config.incarnation
                context.update(
                    View.of(request.server_def, request.cluster_device_attributes, incarnation, context.view)
                )
            context.view_id = request.context_view_id
        return context

    def close(self, request: pb.CloseContextRequest) -> None:
        """A request from before the latest update is stale: the task may have been removed, and then added again."""
        with self._lock:
            context = self._by_id.get(request.context_id)
            if context and request.context_view_id >= context.view_id:
                self._close(context, "it was closed")

    def collect_idle(self) -> None:
        with self._lock:
            now = time.monotonic()
            for context in self.all():
                if 0 < context.keep_alive < now - context.used_at:
                    self._close(context, f"it was idle for {context.keep_alive} s")

    def _close(self, context: Context, why: str) -> None:
        del self._by_id[context.id]
        context.close(why)
