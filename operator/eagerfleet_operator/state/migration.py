"""Turns a record of format 1 into one of format 2, as JSON. Fields that format 2 lacks are dropped when it is read."""

from dataclasses import asdict
from typing import Any

from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.launch import COORDINATOR, Launch, launch_of

Document = dict[str, Any]


def from_format_1(old: Document) -> Document:
    """The same Cluster, with its states named. Its pods speak protocol 1."""
    spec = Spec.model_validate(old["spec"])
    holders = {slot["member"] for slot in old["slots"]}
    # Format 1 kept only the digest of a member's launch, and took the rest from the latest spec.
    launches = {
        member["template"]: launch_of(spec, member["job"]) if member["job"] in (*spec.jobs, COORDINATOR) else Launch()
        for member in old["members"]
    }
    return old | {
        "protocol": 1,
        "state": _state(old),
        "restart": _restart(spec, old["slots"]),
        "launches": {digest: asdict(launch) for digest, launch in launches.items()},
        "members": [_member(member, holders) for member in old["members"]],
        "slots": [
            slot | {"starts": slot["restarts"] + int(slot["has_run"]), "fatal_failure": slot.get("verdict")}
            for slot in old["slots"]
        ],
        "start_failures": {job: {"times": times, "cause": cause} for job, (times, cause) in old["setbacks"].items()},
    }


def _state(old: Document) -> Document:
    if "outcome" in old:
        return {"name": "Ended", **old["outcome"]}
    if "started_at" not in old:
        return {"name": "Suspended" if old["spec"]["suspend"] else "Queued"}
    if "led_at" in old:
        return {"name": "Finishing", "finished_at": old["led_at"], "was_running": old["has_been_whole"]}
    return {"name": "Running" if old["has_been_whole"] else "Starting", "started_at": old["started_at"]}


def _restart(spec: Spec, slots: list[Document]) -> Document:
    group = [slot for slot in slots if roles.is_in_group(spec, slot["job"])]
    return {
        "attempt": max((slot["attempt"] for slot in group), default=1),
        "phase": "Stopping" if any(slot["is_held"] for slot in group) else "Running",
    }


def _member(old: Document, holders: set[str]) -> Document:
    state = "Starting"
    if old["agent_address"]:
        state = "Holding" if old["name"] in holders or old["job"] == COORDINATOR else "Standby"
    return old | {"launch": old["template"], "target_index": old.get("aim"), "state": state}
