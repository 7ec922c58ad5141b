"""Tells the agent of this task about its program. Outside a task there is no agent, and nothing happens."""

import contextlib
import json
import os
import socket

from eagerfleet_proto.control import inbox, tokens, variables

SEND_SECONDS = 1.0


def report_state() -> None:
    """Says that the program holds an `Elastic` state."""
    _send({inbox.HAS_STATE: True}, SEND_SECONDS)


def report_step(step: int) -> None:
    """Says that the program has made that step. It never waits: if the agent is behind, a later step will do."""
    _send({inbox.STEP: step}, 0)


def _send(message: dict[str, int], seconds: float) -> None:
    address = inbox.address_of(tokens.subject_of(os.environ.get(variables.TOKEN, "")))
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(seconds)
        sender.sendto(json.dumps(message).encode(), address)
