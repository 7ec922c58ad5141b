"""The operator's Prometheus metrics."""

import math
from collections.abc import Sequence
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from eagerfleet_operator.spec.status import Phase, ProgressStatus, Status
from eagerfleet_operator.state.reasons import Note, Reason

CLUSTER = ("namespace", "cluster")
RECOVERY_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

PHASE = Gauge("eagerfleet_cluster_phase", "1 for the Cluster's phase.", [*CLUSTER, "phase"])
EPOCH = Gauge("eagerfleet_cluster_epoch", "The committed epoch.", CLUSTER)
UPGRADE_NEEDED = Gauge("eagerfleet_cluster_upgrade_needed", "1 while the Cluster needs the upgrade step.", CLUSTER)
TASKS = Gauge("eagerfleet_cluster_tasks", "Tasks, wanted and ready.", [*CLUSTER, "state"])
SPARES = Gauge("eagerfleet_cluster_spares", "Spares, wanted and ready.", [*CLUSTER, "state"])
STEP = Gauge("eagerfleet_cluster_step", "The latest training step.", CLUSTER)
STEP_SECONDS = Gauge("eagerfleet_cluster_step_seconds", "What a step has lately taken.", CLUSTER)
GOODPUT = Gauge("eagerfleet_cluster_goodput", "The share of the time that went into steps which were kept.", CLUSTER)
LOST = Gauge("eagerfleet_cluster_lost_seconds", "Training time lost since the Cluster started.", [*CLUSTER, "reason"])
WARNINGS = Counter("eagerfleet_warnings", "Failures and other warnings, by reason.", [*CLUSTER, "reason"])
RECOVERY = Histogram(
    "eagerfleet_recovery_seconds",
    "From a loss being known until the slot runs again.",
    CLUSTER,
    buckets=RECOVERY_BUCKETS,
)
PLAN = Histogram("eagerfleet_plan_seconds", "The time that one pass takes to observe and plan.")
API_WRITES = Counter("eagerfleet_api_writes", "Writes to the API server.", ["method", "resource"])
NAMESPACE_WATCHED = Gauge("eagerfleet_namespace_watched", "0 if a watched namespace cannot be read.", ["watched"])
LEADER = Gauge("eagerfleet_leader", "1 while this operator holds the Lease.")


class ClusterMetrics:
    """The series of one Cluster."""

    def __init__(self, namespace: str, name: str) -> None:
        self.namespace = namespace
        self._cluster = (namespace, name)
        self._series: set[tuple[Counter | Gauge | Histogram, tuple[str, ...]]] = {(RECOVERY, self._cluster)}
        self._recovery = RECOVERY.labels(*self._cluster)

    def observe(self, status: Status, notes: Sequence[Note]) -> None:
        """Takes in a new status, and the Events that go with it."""
        jobs = status.jobs.values()
        for phase in get_args(Phase):
            self._set(PHASE, phase == status.phase, phase)
        self._set(EPOCH, status.epoch)
        self._set(UPGRADE_NEEDED, status.phase == "Unknown")
        self._set(TASKS, sum(job.replicas for job in jobs), "wanted")
        self._set(TASKS, sum(job.ready for job in jobs), "ready")
        self._set(SPARES, sum(job.spares for job in jobs), "wanted")
        self._set(SPARES, sum(job.spares_ready for job in jobs), "ready")
        if progress := status.progress:
            self._observe_progress(progress)
        for note in notes:
            if note.is_warning:
                self._series.add((WARNINGS, (*self._cluster, note.reason)))
                WARNINGS.labels(*self._cluster, note.reason).inc()
            if note.recovery_seconds is not None:
                self._recovery.observe(note.recovery_seconds)

    def _observe_progress(self, progress: ProgressStatus) -> None:
        self._set(STEP, progress.step)
        self._set(STEP_SECONDS, progress.step_seconds or math.nan)
        self._set(GOODPUT, progress.goodput)
        earlier = {labels[-1]: 0.0 for metric, labels in self._series if metric is LOST}
        for reason, seconds in (earlier | (progress.seconds_lost_by_cause or {})).items():
            self._set(LOST, seconds, reason)
        # Prometheus sees no increase in a series that begins at one.
        self._series.add((WARNINGS, (*self._cluster, Reason.STARTED_OVER)))
        WARNINGS.labels(*self._cluster, Reason.STARTED_OVER)

    def close(self) -> None:
        """Removes the series, so that a deleted Cluster sets off no alert."""
        for metric, labels in self._series:
            metric.remove(*labels)

    def _set(self, gauge: Gauge, value: float, *labels: str) -> None:
        self._series.add((gauge, (*self._cluster, *labels)))
        gauge.labels(*self._cluster, *labels).set(value)
