"""A real coordinator, with its counts turned down so that they are quick to reach."""

import asyncio
import contextlib

import grpc
import pytest

from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_runtime import tls
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_worker.coordinator import service
from eagerfleet_worker.coordinator.server import serving
from tests.support.tls import CLIENT_TOKEN, KEY


def as_(subject):
    return {"metadata": tokens.bearer(tokens.proof(KEY, subject)), "timeout": 60}


def refusal_of(story):
    async def main():
        with Reservation("127.0.0.1") as port:
            address = f"127.0.0.1:{port.port}"
            async with serving(KEY, address), tls.aio_channel(address, CLIENT_TOKEN) as channel:
                with pytest.raises(grpc.aio.AioRpcError) as caught:
                    await story(channel)
                return caught.value.code(), caught.value.details()

    code, details = asyncio.run(main())
    assert code == grpc.StatusCode.RESOURCE_EXHAUSTED
    return details


def test_clients(monkeypatch):
    async def story(channel):
        calls = []
        for _ in range(3):
            calls.append(rpc.FOLLOW.on(channel)(pb.FollowRequest(), **as_(tokens.CLIENT)))
            await calls[-1].read()

    monkeypatch.setattr(service, "MAX_FOLLOWERS", 2)
    assert "at most 2 clients" in refusal_of(story)


def test_requests_that_wait_for_the_operator(monkeypatch):
    async def story(channel):
        operator = rpc.STEER.on(channel)(**as_(tokens.OPERATOR))
        await operator.write(pb.ToCoordinator())
        await operator.read()
        waiting = rpc.ASK.on(channel)(pb.Request(status={}), **as_(tokens.CLIENT))
        while not (await operator.read()).requests:
            pass
        with contextlib.ExitStack() as stack:
            stack.callback(waiting.cancel)
            await rpc.ASK.on(channel)(pb.Request(status={}), **as_(tokens.CLIENT))

    monkeypatch.setattr(service, "MAX_OPEN_REQUESTS", 1)
    assert "waiting already" in refusal_of(story)


def test_the_size_of_a_report():
    async def story(channel):
        call = rpc.ATTEND.on(channel)(**as_("test-worker-ab12-1"))
        await call.write(pb.AgentReport(agent_address="x" * service.MAX_REPORT_BYTES))
        async for _ in call:
            pass

    assert "a report has at most" in refusal_of(story)
