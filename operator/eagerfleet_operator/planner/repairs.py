"""Follows a ParameterServerStrategy's chief that refills lost `ps` tasks itself, and accounts for each repair."""

from dataclasses import replace

from eagerfleet_operator.planner import restarts
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.reasons import Reason
from eagerfleet_operator.state.text import recordable
from eagerfleet_operator.state.training import Following, Resumption
from eagerfleet_proto.stubs.control_pb2 import Training


def follow_chief(draft: Draft) -> None:
    """Records what the chief can do, which a loss needs to know even if it takes the coordinator with it."""
    if not (found := _chief(draft)):
        return
    chief, training = found
    if training.fell_back_in == draft.record.restart.attempt:
        draft.warn(Reason.FELL_BACK, f"the script starts from its own checkpoint: {recordable(training.fell_back)}")
        restarts.after_fall_back(draft, chief)
        return
    counted = chief.following.repairs_counted if chief.following else 0
    draft.put(replace(chief, following=Following(not training.unable, training.following.can_resize, counted)))


def account(draft: Draft) -> None:
    """Adds each new repair to the failures that it has ended."""
    chief, training = _chief(draft) or (None, None)
    if not chief or not chief.following or not training:
        return
    for repair in training.following.repairs:
        if repair.number > chief.following.repairs_counted:
            _account(draft, repair)
            draft.put(replace(chief, following=replace(chief.following, repairs_counted=repair.number)))


def _chief(draft: Draft) -> tuple[Slot, Training] | None:
    chief = draft.slots.get(roles.COORDINATING_TASK)
    report = draft.observed.report(chief.member) if chief and chief.incarnation else None
    is_following = chief and report and report.training.following.incarnation == chief.incarnation
    return (chief, report.training) if chief and report and is_following else None


def _account(draft: Draft, repair: Training.Repair) -> None:
    resumption = Resumption("Memory", repair.steps_lost, round(repair.seconds, 3), round(repair.seconds_back, 3))
    reason = Reason.CUT_OFF
    for at, failure in enumerate(draft.failures):
        if failure.task == repair.task and not failure.resumption:
            draft.failures[at], reason = replace(failure, resumption=resumption), failure.cause.reason
    if goodput := draft.record.goodput:
        draft.record = replace(draft.record, goodput=goodput.less(reason, repair.seconds + repair.seconds_back))
    cost = f"its updates of up to {repair.seconds_back:.2f} s are lost" if repair.seconds_back else "no update is lost"
    draft.note(Reason.RESUMED, f"{recordable(repair.task)} was refilled from its copy, and {cost}")
