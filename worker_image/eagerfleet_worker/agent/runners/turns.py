"""When a program may start, and when it has to stop for a restart of its group."""

from collections.abc import Callable

from eagerfleet_proto.stubs.control_pb2 import Slot
from eagerfleet_worker.agent.state import State


async def await_turn(state: State, on_new_attempt: Callable[[], None]) -> Slot:
    """Waits for a slot that is not held. Reporting an attempt tells the operator that no earlier one runs here."""

    def released() -> Slot | None:
        slot = state.slot
        if slot and slot.attempt != state.report.attempt:
            if slot.attempt and state.report.attempt:
                on_new_attempt()
            state.say(attempt=slot.attempt)
        return slot if slot and not slot.is_held and not slot.is_leaving and not state.is_paused else None

    state.say(is_warm=True)
    return await state.until(released)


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
