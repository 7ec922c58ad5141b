"""Decides what happens to a Cluster. Pure: the same time, spec and observations give the same plan.

Invariants, which tests/planner/test_simulation.py checks at every step:
- A slot has at most one holder, and a retired member never gets one again.
- Every member starts as a standby. A slot is filled only by promoting one that is warm.
- A member is in the record before its pod exists, and is `Stopping` or forgotten before its pod is deleted.
- A slot's command starts only after its last one has ended, or has been cut off for long enough to be paused.
- No command of the group starts before all of the previous attempt are dead or fenced, and all run one version.
- In a queue, a job never has more members than its tasks and spares.
- While the coordinator is not heard, no task is judged by its silence.
"""

from eagerfleet_operator.planner import (
    budgets,
    coordinator,
    ending,
    engines,
    grace,
    losses,
    memory,
    moves,
    nodes,
    pods,
    progress,
    repairs,
    restarts,
    retiring,
    rolls,
    seating,
    sizing,
    standbys,
    starting,
)
from eagerfleet_operator.planner.actions import Plan
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.state.observed import Observed


def plan(now: float, spec: Spec, observed: Observed) -> Plan:
    """The next record, and the actions that make the pods match it."""
    if observed.record.needs_upgrade and not spec.suspend:
        return Plan(observed.record, notes=(), actions=(), wake_at=None)
    draft = Draft(now, spec, observed)
    retiring.forget_stopped(draft)
    grace.follow(draft)
    starting.start_or_stop(draft)
    if draft.record.is_active:
        _take_in_news(draft)
    if draft.record.is_active:
        _keep_running(draft)
    else:
        ending.wind_down(draft)
        # Locally, the coordinator is the only way to ask for status.
        if observed.is_local:
            coordinator.judge(draft)
            coordinator.keep(draft)
    actions = tuple(pods.actions_for(draft))
    return Plan(draft.finish(), tuple(draft.notes), actions, draft.wake_at, frozenset(draft.departing))


def _take_in_news(draft: Draft) -> None:
    nodes.trust_recovered(draft)
    nodes.follow_verdicts(draft)
    coordinator.judge(draft)
    repairs.follow_chief(draft)
    # Evictions come before exits: an exit after SIGTERM is neither a failure nor a success.
    moves.follow_evictions(draft)
    # Exits come before losses: the pod of a program that has finished ends too, and that is no loss.
    engines.follow_reports(draft)
    progress.follow_first_steps(draft)
    memory.follow_replays(draft)
    losses.judge_members(draft)
    repairs.account(draft)
    budgets.explain_losses(draft)
    ending.decide_outcome(draft)


def _keep_running(draft: Draft) -> None:
    moves.release_stopped(draft)
    sizing.resize(draft)
    restarts.stop(draft)
    rolls.advance(draft)
    # Slots that are vacant already get the first pick of the standbys.
    seating.fill_vacancies(draft)
    moves.advance(draft)
    seating.fill_vacancies(draft)
    if memory.advance(draft, moves.leaving(draft)) and not moves.holds_group(draft) and restarts.start(draft):
        memory.note_start(draft)
    coordinator.keep(draft)
    standbys.restock(draft)
