"""Agents, clients and the operator hang up all the time, and none of that is an error of the coordinator."""

import asyncio
import itertools
import logging
from contextlib import suppress

import grpc
import pytest

from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_runtime import tls
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_worker.coordinator.server import serving
from tests.support.tls import CLIENT_TOKEN, KEY


async def hang_up(address, method, subject, message, how, after):
    async with tls.aio_channel(address, CLIENT_TOKEN) as channel:
        metadata = tokens.bearer(tokens.proof(KEY, subject))
        if method is rpc.FOLLOW:
            call = method.on(channel)(message, metadata=metadata, timeout=60)
        else:
            call = method.on(channel)(metadata=metadata, timeout=60)
            await call.write(message)
        for _ in range(after):
            await call.read()
        if how == "cancel":
            call.cancel()
        elif how == "half-close" and method is not rpc.FOLLOW:
            await call.done_writing()
            with suppress(grpc.RpcError):
                while await call.read() is not grpc.aio.EOF:
                    pass


@pytest.mark.parametrize("how", ["cancel", "half-close", "close the channel"])
def test_hanging_up_puts_nothing_in_the_log(how, caplog):
    async def run(address):
        # Heartbeats follow each other so closely that a caller often leaves in the middle of a write.
        membership = Membership("uid", 1, settings=pb.Settings(failure_timeout=1e-6))
        roster = pb.Roster(revision=1, members=["member-0"], update=membership.changes_since(Membership()))
        callers = [
            (rpc.STEER, tokens.OPERATOR, pb.ToCoordinator(roster=roster)),
            (rpc.ATTEND, "member-0", pb.AgentReport(agent_address="agent:0")),
            (rpc.FOLLOW, "client", pb.FollowRequest()),
        ]
        async with serving(KEY, address) as coordinator, asyncio.timeout(60):
            for after, caller in itertools.product([1, 0, 2, 3] * 5, callers):
                await hang_up(address, *caller, how, after)
            while coordinator.followers:
                await asyncio.sleep(0.005)

    with Reservation("127.0.0.1") as reservation:
        asyncio.run(run(f"127.0.0.1:{reservation.port}"))
    assert not [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
