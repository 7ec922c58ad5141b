"""A task's Prometheus metrics: the agent's, and the engine's own after them."""

import asyncio
import contextlib

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector, generate_latest

from eagerfleet_worker.agent.runners.base import Runner
from eagerfleet_worker.agent.state import State

REQUEST_SECONDS = 5.0


async def serve_metrics(state: State, runner: Runner, port: int) -> None:
    """Answers every HTTP request on the port with the metrics."""
    registry, report = CollectorRegistry(), state.report
    ProcessCollector("eagerfleet_agent", registry=registry)
    for name, text, value in (
        ("epoch", "The latest epoch that the agent holds.", lambda: report.epoch),
        ("engine_up", "Whether the engine runs.", lambda: bool(report.incarnation)),
        ("engine_exits", "How often the engine has ended.", lambda: report.exits[-1].number if report.exits else 0),
        ("peers_unreached", "Probed peers that do not answer.", lambda: len(report.unreached)),
    ):
        Gauge(f"eagerfleet_agent_{name}", text, registry=registry).set_function(value)

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(REQUEST_SECONDS):
                await reader.readuntil(b"\r\n\r\n")
                body = generate_latest(registry) + (await runner.metrics()).encode()
                head = f"HTTP/1.0 200 OK\r\nContent-Type: {CONTENT_TYPE_LATEST}\r\nContent-Length: {len(body)}\r\n\r\n"
                writer.write(head.encode() + body)
                await writer.drain()

    async with await asyncio.start_server(answer, port=port) as server:
        await server.serve_forever()
