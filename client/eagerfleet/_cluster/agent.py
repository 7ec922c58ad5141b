"""Tells the agent of this task about its program."""

import contextlib
import json
import os
import socket

from eagerfleet_proto.control import inbox, tokens, variables

SEND_SECONDS = 1.0


def report_state() -> None:
    """Says that the program holds an `Elastic` state. Outside a task there is no agent, and nothing happens."""
    address = inbox.address_of(tokens.subject_of(os.environ.get(variables.TOKEN, "")))
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(SEND_SECONDS)
        sender.sendto(json.dumps({inbox.HAS_STATE: True}).encode(), address)
