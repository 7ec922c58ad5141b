"""Stops the engine of a task whose node is cut off, so that it never writes beside its successor.

The operator gives a slot away no sooner than `contact.KNOCK` of the node timeout after a cut. Only contact from
another node shows that there is no cut: the coordinator and the peers on this node would be cut off with us.
"""

import asyncio
import contextlib
import logging
import math
import os
import ssl
import time
from typing import NoReturn

from eagerfleet_proto import rpc
from eagerfleet_proto.control import ports
from eagerfleet_proto.control.contact import PAUSE
from eagerfleet_runtime.tasks import MAX_TICK_SECONDS, background
from eagerfleet_worker.agent.runners.base import Runner
from eagerfleet_worker.agent.state import State

log = logging.getLogger(__name__)

# After these shares of the node timeout without contact: ask other pods, and ask the API server too.
ASK_PODS, ASK_API_SERVER = 0.25, 0.45
REMEMBERED_TIMEOUTS = 30
MAX_WITNESSES = 3

Address = tuple[str, int]


async def pause_when_cut_off(state: State, runner: Runner) -> NoReturn:
    """Pauses the engine each time that happens, and resumes it when the operator says that the slot is still ours."""
    # Locally there are no nodes.
    await state.until(lambda: state.slot and state.slot.node)
    while True:
        state.in_touch_at = time.monotonic()
        await _cut_off(state)
        state.say(pauses=state.report.pauses + 1)
        await runner.pause()
        log.warning("nothing on another node answers, so the %s is paused", runner.noun)
        await state.until(lambda: not state.is_paused)
        log.info("still a member, so the %s goes on", runner.noun)
        runner.resume()


async def _cut_off(state: State) -> None:
    # Where only the API server answers, waiting for the pods first would leave it too little time.
    pods_missed_at = -math.inf
    async with background() as knocks:
        while (silence := time.monotonic() - state.in_touch_at) < PAUSE * (timeout := state.membership.node_timeout):
            if silence >= ASK_PODS * timeout:
                if silence >= ASK_API_SERVER * timeout:
                    pods_missed_at = time.monotonic()
                have_pods_missed = time.monotonic() - pods_missed_at < REMEMBERED_TIMEOUTS * timeout
                for address in _witnesses(state, with_api_server=have_pods_missed):
                    knocks.start(_knock(state, address, PAUSE * timeout - silence))
            pause = max(ASK_PODS * timeout - silence, timeout / 10)
            await asyncio.sleep(min(pause, PAUSE * timeout - silence, MAX_TICK_SECONDS))


def _witnesses(state: State, *, with_api_server: bool) -> list[Address]:
    """One pod on each of a few other nodes. The API server comes last, since a thousand agents may be asking."""
    around, own = state.neighbourhood, state.slot.node if state.slot else ""
    slots = (slot for slot in state.membership.slots.values() if slot.member and not slot.is_finished)
    by_node = {slot.node: rpc.split_address(slot.agent_address)[0] for slot in slots}
    by_node[around.operator_node] = around.operator_host
    found = [(host, ports.CLOSED) for node, host in by_node.items() if node not in ("", own)][-MAX_WITNESSES:]
    if with_api_server and (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        found.append((host, int(os.environ.get("KUBERNETES_SERVICE_PORT", "443"))))
    return found


async def _knock(state: State, address: Address, timeout: float) -> None:
    """A refusal or a TLS handshake is an answer. A mere connection is none: a mesh's proxy in this pod takes any."""
    began = time.monotonic()
    # Nothing is sent over it, so it does not matter who answers.
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    with contextlib.suppress(OSError):
        with contextlib.suppress(ConnectionRefusedError):
            async with asyncio.timeout(timeout):
                _, writer = await asyncio.open_connection(*address, ssl=unchecked)
            writer.transport.abort()
        state.in_touch_at = max(state.in_touch_at, began)
