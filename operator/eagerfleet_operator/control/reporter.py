"""Turns each pass of the loop into status, Events, log lines and metrics."""

import logging
from collections.abc import Sequence

from eagerfleet_operator.control.backend import Backend
from eagerfleet_operator.control.metrics import ClusterMetrics
from eagerfleet_operator.report.summary import Concerns, at_standstill, concerns, summarise
from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.spec.status import Status
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.reasons import Cause, Note, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_proto.stubs.control_pb2 import CONTACT_HEARD
from eagerfleet_runtime.timing import Deadline

log = logging.getLogger(__name__)

# An operator that has just started waits this long for the coordinator, before it reports a Cluster as out of touch.
FIRST_CONTACT_SECONDS = 3.0


class Reporter:
    """Remembers what it has reported, so that a lasting state gets one Event."""

    def __init__(self, backend: Backend, record: Record, metrics: ClusterMetrics) -> None:
        self._backend = backend
        self._metrics = metrics
        self._prefix = f"{metrics.namespace}/{record.name}: " if metrics.namespace else ""
        self._status: Status | None = None
        self._concerns: Concerns = {}
        self._is_taking_over = bool(record.coordinator) and not record.needs_upgrade
        self._first_contact = Deadline(FIRST_CONTACT_SECONDS)

    @property
    def is_waiting(self) -> bool:
        """Whether it has yet to report anything. It then needs another pass within `FIRST_CONTACT_SECONDS`."""
        return self._status is None

    def report(
        self, now: float, spec: Spec, observed: Observed, notes: Sequence[Note], standstill: Cause | None = None
    ) -> Status | None:
        """Publishes a pass that planned from `spec`. `standstill` is why its record could not be stored."""
        is_early = self._is_taking_over and observed.coordinator != CONTACT_HEARD and not self._first_contact.has_passed
        if is_early and not notes and not standstill:
            return None
        status = summarise(now, observed)
        present = concerns(observed, status)
        if self._is_taking_over:
            # The previous operator has reported what this one finds.
            self._concerns, self._is_taking_over = dict(present), False
        if standstill:
            status = at_standstill(status, standstill)
            present.pop(("", Reason.READY), None)
            present["", standstill.reason] = Note(standstill.reason, standstill.message, is_warning=True)
        notes = [*notes, *(note for key, note in present.items() if key not in self._concerns)]
        for note in notes:
            level = logging.WARNING if note.is_warning else logging.INFO
            log.log(level, "%s%s: %s", self._prefix, note.reason, note.message)
        if status != self._status or notes:
            self._metrics.observe(status, notes)
        self._status, self._concerns = status, present
        self._backend.publish(spec, observed, status, notes)
        return status
