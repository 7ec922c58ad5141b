"""Keeps waits and deadlines at their length when the wall clock is set."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from eagerfleet_operator.state.record import Record

# The fields, anywhere in a record, that hold Unix times. tests/planner/test_record.py checks that none is missing.
TIMES = frozenset(
    {
        *("brake_until", "created_at", "deadline", "failed_at", "finished_at", "group_failed_at"),
        *("lost_nodes", "resized_at", "started_at", "time", "times", "vacant_since"),
    }
)


def shifted(record: Record, seconds: float) -> Record:
    """The record with each of its times moved by as much as the clock was."""

    def move(value: Any, is_time: bool) -> Any:
        if is_dataclass(value) and not isinstance(value, type):
            moved = {each.name: move(getattr(value, each.name), each.name in TIMES) for each in fields(value)}
            return replace(value, **moved)
        if isinstance(value, tuple):
            return tuple(move(each, is_time) for each in value)
        if isinstance(value, dict):
            return {key: move(each, is_time) for key, each in value.items()}
        return value + seconds if is_time and value is not None else value

    return move(record, False) if seconds else record
