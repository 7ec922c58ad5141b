"""The state of each task, and the details about tasks that `eagerfleet status` shows."""

import enum
from collections.abc import Mapping
from typing import Any

from eagerfleet_operator.state import lifecycle
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.observed import Observed
from eagerfleet_proto.stubs.control_pb2 import Activity


class TaskState(enum.StrEnum):
    """How one slot is doing."""

    PENDING = "Pending"
    STARTING = "Starting"
    RESTARTING = "Restarting"
    RESTORING = "Restoring"
    READY = "Ready"
    LEAVING = "Leaving"
    UNREACHABLE = "Unreachable"
    UNKNOWN = "Unknown"
    STOPPED = "Stopped"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


def states_of(observed: Observed) -> list[TaskState]:
    """The state of each of the record's slots, in order."""
    # A new task gets its copies from older ones, which report an epoch as settled only once they have sent them.
    slots, epoch = observed.record.slots, observed.record.epoch
    reports = ((slot, observed.report(slot.member)) for slot in slots if slot.incarnation)
    restored = min((max(slot.started_epoch, report.settled_epoch) for slot, report in reports if report), default=epoch)
    is_stopping = isinstance(observed.record.state, lifecycle.Stopping)
    is_active = observed.record.is_active
    return [
        _final_state(slot, is_active or (is_stopping and not slot.has_stopped))
        or _running_state(observed, slot, restored)
        for slot in slots
    ]


def _final_state(slot: Slot, is_cluster_active: bool) -> TaskState | None:
    if slot.is_finished:
        return TaskState.SUCCEEDED
    if slot.fatal_failure:
        return TaskState.FAILED
    return None if is_cluster_active else TaskState.STOPPED


def _running_state(observed: Observed, slot: Slot, restored_epoch: int) -> TaskState:
    if not slot.member:
        return TaskState.PENDING
    report, pod = observed.report(slot.member), observed.pods.get(slot.member)
    if not report or observed.sightings[slot.member].is_late:
        return TaskState.UNKNOWN if observed.record.needs_upgrade else TaskState.UNREACHABLE
    if slot.is_leaving or slot.is_stopping or slot.is_replacement_asked or report.is_leaving or (pod and pod.eviction):
        return TaskState.LEAVING
    if not slot.incarnation or report.incarnation != slot.incarnation:
        return TaskState.RESTARTING if slot.starts else TaskState.STARTING
    return TaskState.READY if report.settled_epoch and slot.started_epoch <= restored_epoch else TaskState.RESTORING


def details(observed: Observed, activities: Mapping[str, Activity] | None = None) -> dict[str, Any]:
    """What `eagerfleet status` shows beyond the resource's status."""
    record = observed.record
    vacant = {slot.task for slot in record.slots if not slot.member}
    spares = [each for each in record.members if each.is_standby and (each.job, each.target_index) not in vacant]
    return {
        "tasks": [
            _task(observed, slot, state) | _steps(observed, slot) | _usage(observed, slot, activities or {})
            for slot, state in zip(record.slots, states_of(observed), strict=True)
        ],
        "spares": [
            {"job": member.job, "state": _spare_state(observed, member.name)} | _place(observed, member.name)
            for member in spares
        ],
        "coordinator": _place(observed, record.coordinator.name if record.coordinator else ""),
    }


def _spare_state(observed: Observed, member: str) -> TaskState:
    if observed.record.needs_upgrade:
        return TaskState.UNKNOWN
    return TaskState.READY if observed.is_warm(member) else TaskState.STARTING


def _place(observed: Observed, member: str) -> dict[str, Any]:
    pod, report = observed.pods.get(member), observed.report(member)
    return {
        "pod": None if observed.is_local else member or None,
        "node": pod.node or None if pod else None,
        "pid": pod.pid if pod else None,
        "enginePid": report.engine_pid or None if report and observed.is_local else None,
    }


def _task(observed: Observed, slot: Slot, state: TaskState) -> dict[str, Any]:
    sighting = observed.sightings.get(slot.member)
    return {
        "job": slot.job,
        "index": slot.index,
        "state": state,
        "address": slot.address or None,
        "incarnation": str(slot.incarnation),
        "epoch": sighting.report.epoch if sighting else 0,
        "restarts": slot.restarts,
        "engine": next((job.engine for name, job in observed.record.spec.jobs.items() if name == slot.job), None),
    } | _place(observed, slot.member)


def _steps(observed: Observed, slot: Slot) -> dict[str, Any]:
    sighting = observed.sightings.get(slot.member)
    if not sighting or not sighting.report.progress.time:
        return {}
    progress, first = sighting.report.progress, sighting.report.training.first
    known: dict[str, Any] = {"step": progress.step, "stepSeconds": round(progress.step_seconds, 4) or None}
    if first.incarnation == slot.incarnation:
        known |= {
            "resumedFrom": first.resumed_from,
            "resumedAfterStep": first.step,
            "savedStep": progress.saved_step or None,
        }
    return {name: value for name, value in known.items() if value is not None}


def _usage(observed: Observed, slot: Slot, activities: Mapping[str, Activity]) -> dict[str, Any]:
    job = observed.record.spec.jobs.get(slot.job)
    if slot.member not in activities or not slot.incarnation or not job or job.runs_entrypoint:
        return {}
    activity = activities[slot.member]
    idle = {"idleSeconds": round(activity.idle_seconds, 1)} if job.engine == "command" else {}
    return {"cpu": round(activity.cpu, 2), "memoryBytes": activity.memory_bytes} | idle
