"""Knocking, at real sockets."""

import asyncio
import contextlib
import socket
import time

from eagerfleet_runtime.knock import knock
from eagerfleet_runtime.reservation import Reservation

IP_MINTTL = 21


@contextlib.contextmanager
def dead_host():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 255)
        yield listener, f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_refusal_and_a_process_that_never_accepts_are_answers_and_silence_is_none():
    with socket.create_server(("127.0.0.1", 0)) as idle, Reservation("127.0.0.1") as closed, dead_host() as (_, dead):
        for port in (idle.getsockname()[1], closed.port):
            assert asyncio.run(knock([dead, f"127.0.0.1:{port}"], 60))
        assert not asyncio.run(knock([dead], 0.2))


def test_an_observer_does_not_count_the_time_in_which_it_was_held_up():
    async def observe(listener, address):
        def stall_and_heal():
            time.sleep(1)
            listener.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 0)

        asyncio.get_running_loop().call_later(0.01, stall_and_heal)
        return await knock([address], 0.4)

    with dead_host() as host:
        assert asyncio.run(observe(*host))
