"""Decides what happens to a Cluster. Pure: the same time, spec and observations give the same plan.

Invariants:
- A slot has at most one holder, and a member that has lost its slot never gets one again.
- Every member starts as a standby. A slot is filled only by promoting one that is warm.
- A member is in the record before its pod exists, and out of it before its pod is deleted.
- While the coordinator is not heard, no task is judged by its silence.
"""

from eagerfleet_operator.planner import budgets, ending, engines, losses, pods, restarts, seating, sizing, standbys
from eagerfleet_operator.planner.actions import Plan
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.state.observed import Observed


def plan(now: float, spec: Spec, observed: Observed) -> Plan:
    draft = Draft(now, spec, observed)
    if draft.record.outcome:
        ending.wind_down(draft, draft.record.outcome)
    elif spec.suspend:
        ending.suspend(draft)
    else:
        _keep_running(draft)
    actions = tuple(pods.actions_for(draft))
    return Plan(draft.finish(), tuple(draft.notes), actions, draft.wake_at)


def _keep_running(draft: Draft) -> None:
    # First what has happened. A finished program is read before the end of its pod, which is then no loss.
    losses.judge_coordinator(draft)
    engines.follow_reports(draft)
    losses.judge_members(draft)
    budgets.explain_losses(draft)
    ending.decide_outcome(draft)
    if draft.record.outcome:
        ending.wind_down(draft, draft.record.outcome)
        return
    # Then what should.
    sizing.resize(draft)
    seating.fill_vacancies(draft)
    seating.hand_over(draft)
    restarts.release_held(draft)
    standbys.keep_coordinator(draft)
    standbys.restock(draft)
