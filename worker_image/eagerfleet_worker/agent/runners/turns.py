"""When a program may start, and when it has to stop."""

import asyncio
from collections.abc import Callable

from eagerfleet_proto.stubs.control_pb2 import Slot
from eagerfleet_runtime.knock import is_open
from eagerfleet_runtime.tasks import race
from eagerfleet_worker.agent.state import State

PROBE_SECONDS = 1.0
MAX_PROBES = 4


async def await_turn(state: State, on_new_attempt: Callable[[], None]) -> Slot:
    """Waits for a slot that is not held. Reporting an attempt tells the operator that no earlier one runs here."""

    def released() -> Slot | None:
        slot = state.slot
        if slot and slot.attempt != state.report.attempt:
            if slot.attempt and state.report.attempt:
                on_new_attempt()
            state.say(attempt=slot.attempt)
        confirm_stop(state)
        is_held = not slot or slot.is_held or slot.is_leaving or slot.is_stopping
        return None if is_held or state.is_paused or state.report.is_leaving else slot

    state.say(is_warm=True)
    return await state.until(released)


def confirm_stop(state: State) -> None:
    """Tells the operator, if it waits for that, that the command has stopped. Call it only while none runs."""
    if state.slot and state.slot.is_stopping:
        state.say(stopped_epoch=state.membership.epoch)


async def told_to_stop(state: State) -> None:
    """Returns when the running program should get SIGTERM."""

    def is_ordered() -> bool:
        return bool(state.slot and state.slot.is_stopping)

    await state.until(lambda: is_ordered() or state.report.is_leaving)
    await race(state.until(is_ordered), group_stopped(state))


async def group_stopped(state: State) -> None:
    """Returns once no command that needs this task for its save can still run. It needs no coordinator for that."""
    while state.task and (job := state.membership.jobs.get(state.task.job)) and job.stops_last:
        jobs, slots = state.membership.jobs, state.membership.slots.values()
        savers = [each for each in slots if each.attempt and each.incarnation and not jobs[each.job].stops_last]
        if not any(await asyncio.gather(*(is_open(each.agent_address, PROBE_SECONDS) for each in savers[:MAX_PROBES]))):
            return
        await asyncio.sleep(PROBE_SECONDS / 4)


async def superseded(state: State) -> None:
    """Returns when the running program has to stop, because its group restarts."""
    while True:
        slot = await state.until(lambda: _slot_of_another_attempt(state))
        if slot.is_held:
            return
        # An edit has moved the task into the group or out of it, which restarts nothing.
        state.say(attempt=slot.attempt)


def _slot_of_another_attempt(state: State) -> Slot | None:
    slot = state.slot
    return slot if slot and state.report.incarnation and slot.attempt != state.report.attempt else None
