"""Hears what the program says of itself."""

import asyncio
import contextlib
import json
import os
import socket
import struct
from typing import NoReturn

from eagerfleet_proto.control import inbox
from eagerfleet_runtime.tasks import forever
from eagerfleet_worker.agent.beats import Beats
from eagerfleet_worker.agent.state import State

CREDENTIALS = struct.Struct("iII")


async def hear_program(state: State, *, is_local: bool) -> NoReturn:
    """Takes each message into the agent's report. In a pod every sender is the user's; locally only our own user."""
    loop, beats = asyncio.get_running_loop(), Beats(state)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        listener.bind(inbox.address_of(state.member))

        def read() -> None:
            data, [(*_, sender), *_], *_ = listener.recvmsg(
                inbox.MAX_DATAGRAM_BYTES, socket.CMSG_SPACE(CREDENTIALS.size)
            )
            with contextlib.suppress(ValueError, LookupError, TypeError):
                if state.task and (not is_local or CREDENTIALS.unpack(sender)[1] == os.geteuid()):
                    if inbox.STEP in (message := json.loads(data)):
                        beats.hear(message[inbox.STEP])
                    else:
                        state.say(has_state=bool(message[inbox.HAS_STATE]))

        loop.add_reader(listener, read)
        try:
            await forever()
        finally:
            loop.remove_reader(listener)
