"""Records where a task and its peers were when it hung. The first to time out has often only waited for another."""

from dataclasses import replace

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state import stacks
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.reasons import Cause
from eagerfleet_operator.state.record import Failure
from eagerfleet_operator.state.text import recordable
from eagerfleet_proto.control.frames import place_of

MAX_CHARACTERS = 3000


def log(draft: Draft, slot: Slot, cause: Cause) -> Failure:
    """Adds the hang to `status.failures`."""
    is_joint = draft.is_in_group(slot)
    peers = (each for each in draft.slots.values() if (draft.is_in_group(each) if is_joint else each.job == slot.job))
    reports = ((str(each.task), draft.observed.report(each.member)) for each in peers)
    stalls = {task: list(report.stall.frames) for task, report in reports if report and report.stall.frames}
    if odd := stacks.holdup({task: [frames] for task, frames in stalls.items()}):
        cause = replace(cause, message=f"{cause.message}; its group waited for {odd[0]}, at {odd[1]}")
    elif own := stalls.get(str(slot.task)):
        cause = replace(cause, message=f"{cause.message}; it was at {place_of(own)}")
    text = recordable("\n".join(stacks.grouped(stalls))[:MAX_CHARACTERS])
    draft.failures[-1] = replace(draft.log_failure(slot, cause), stacks=text)
    return draft.failures[-1]
