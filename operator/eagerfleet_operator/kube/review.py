"""Decides which edits of a Cluster take effect. One that cannot be carried out leaves the last good spec in force."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.kube.api import ApiError
from eagerfleet_operator.kube.pod_keeper import PodKeeper
from eagerfleet_operator.kube.resource import Resource
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.spec.validation import check_spec
from eagerfleet_operator.state.launch import COORDINATOR, Launch, launch_of
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_runtime.tasks import woken

RETRY_SECONDS = 2.0


class Review:
    """Checks each generation of the spec, and has the API server judge the pods that it would make."""

    def __init__(self, resource: Resource, keeper: PodKeeper, record: Record, on_verdict: Callable[[], None]) -> None:
        # The latest that was accepted.
        self.spec = record.spec
        # The latest that was reviewed, and why it is not in force.
        self.generation = 0
        self.refusal: Cause | None = None
        self._resource = resource
        self._keeper = keeper
        self._record = record
        self._on_verdict = on_verdict
        self._tried = _launches(record.spec) if record.revision else {}
        self._lock = asyncio.Lock()

    async def run(self) -> NoReturn:
        """Reviews each edit."""
        while True:
            try:
                await self.check()
                pause = None
            except BackendError:
                pause = RETRY_SECONDS
            await woken(self._resource.is_edited, pause)

    async def check(self) -> None:
        """Reviews the latest generation, unless that is done. If the API server gives no verdict, `refusal` says so."""
        async with self._lock:
            generation, document = self._resource.generation, self._resource.latest.get("spec")
            if generation <= self.generation and (not self.refusal or self.refusal.reason is Reason.INVALID_SPEC):
                return
            try:
                spec = check_spec(document)
                await self._try_pods(spec)
            except BadInputError as error:
                self._conclude(generation, Cause(Reason.INVALID_SPEC, "; ".join(error.faults)))
            except BackendError as error:
                self._conclude(generation, Cause(error.cause.reason, f"its pods could not be tried out: {error}"))
                raise
            else:
                self.spec = spec
                self._conclude(generation, None)

    def _conclude(self, generation: int, refusal: Cause | None) -> None:
        self.generation, self.refusal = generation, refusal
        self._on_verdict()

    async def _try_pods(self, spec: Spec) -> None:
        launches = _launches(spec)
        for job, launch in launches.items():
            has_own_parts = launch.template or launch.resources or launch.image or launch.env
            if not has_own_parts or launch == self._tried.get(job):
                continue
            try:
                await self._keeper.try_out(replace(self._record, spec=spec), job, launch)
            except ApiError as error:
                if error.status in (400, 422):
                    where = "spec.coordinator" if job == COORDINATOR else f"spec.jobs.{job}"
                    raise BadInputError(f"{where}: {error}") from None
                # Quota and admission can change without an edit, so they are reported when a real pod meets them.
                if error.status != 403:
                    raise
        self._tried = launches


def _launches(spec: Spec) -> dict[str, Launch]:
    return {job: launch_of(spec, job) for job in (*spec.jobs, COORDINATOR)}
