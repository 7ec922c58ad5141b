"""The engine's own HTTP/2 beside grpcio, which it would otherwise use. Both echo messages, in processes of their own.

Usage: python -m benchmarks.transport
"""

import asyncio
import multiprocessing
import queue
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import grpc

from eagerfleet_proto.rpc import Method
from eagerfleet_proto.stubs.tf_tensor_pb2 import TensorProto
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.transport.client import Client
from eagerfleet_worker.numpy_engine.transport.server import Server

SECONDS_PER_ROW = 5
TIMEOUT = 60
ECHO = Method("/benchmark/Echo", TensorProto, TensorProto)
ECHOES = Method("/benchmark/Echoes", TensorProto, TensorProto, "stream_stream")
OPTIONS = [("grpc.max_receive_message_length", -1)]
SMALL, LARGE = (TensorProto(tensor_content=bytes(size)) for size in (100, 16 << 20))


def serve_ours(port):
    server = Server(lambda *_: None)
    for method in (ECHO, ECHOES):
        server.add(method, lambda request, _: request)
    server.listen("127.0.0.1", port, lambda _: True)
    threading.Event().wait()


def serve_threaded(port):
    handlers = [ECHO.served_by(lambda request, _: request), ECHOES.served_by(lambda requests, _: requests)]
    server = grpc.server(ThreadPoolExecutor(4), handlers, options=OPTIONS)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


def serve_asyncio(port):
    async def echo(request, _):
        return request

    async def echoes(requests, _):
        async for request in requests:
            yield request

    async def serve():
        server = grpc.aio.server(handlers=[ECHO.served_by(echo), ECHOES.served_by(echoes)], options=OPTIONS)
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        await server.wait_for_termination()

    asyncio.run(serve())


def start(stack, serve):
    """The address of a new server, and grpcio's channel to it."""
    port = stack.enter_context(Reservation("127.0.0.1")).port
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(port,), daemon=True)
    process.start()
    stack.callback(process.join)
    stack.callback(process.kill)
    channel = stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}", OPTIONS))
    grpc.channel_ready_future(channel).result(TIMEOUT)
    return f"127.0.0.1:{port}", channel


def streaming(stack, channel, count):
    """What sends `count` messages on one open stream and reads their answers, as TensorFlow's client does with ops."""
    requests = queue.SimpleQueue()
    replies = ECHOES.on(channel)(iter(requests.get, None))
    stack.callback(requests.put, None)

    def exchange():
        for _ in range(count):
            requests.put(SMALL)
        for _ in range(count):
            next(replies)

    return exchange


def medians(works):
    """The median seconds of each, in short turns so that all meet the same noise."""
    samples = [[] for _ in works]
    end = time.monotonic() + SECONDS_PER_ROW
    while time.monotonic() < end:
        for work, seconds in zip(works, samples, strict=True):
            work()
            for _ in range(5):
                started = time.perf_counter()
                work()
                seconds.append(time.perf_counter() - started)
    return [statistics.median(seconds) for seconds in samples]


def main():
    with ExitStack() as stack:
        addresses, channels = zip(*(start(stack, s) for s in (serve_ours, serve_threaded, serve_asyncio)), strict=True)
        client = Client()

        def between_tasks(request):
            others = [partial(ECHO.on(channel), request, timeout=TIMEOUT) for channel in channels[1:]]
            return [lambda: Scope().wait(client.call(addresses[0], ECHO, request), TIMEOUT), *others]

        rows = {
            "From grpcio's client: one message on a stream": [streaming(stack, each, 1) for each in channels],
            "From grpcio's client: 100 messages on a stream": [streaming(stack, each, 100) for each in channels],
            "Between tasks: a call with 100 B": between_tasks(SMALL),
            "Between tasks: a call with 16 MiB": between_tasks(LARGE),
        }
        print("| Round trip | Ours | grpcio, threads | grpcio, asyncio | Best grpcio / ours |\n|---|---|---|---|---|")
        for title, works in rows.items():
            seconds = medians(works)
            times = " | ".join(f"{each * 1e3:.3g} ms" for each in seconds)
            print(f"| {title} | {times} | {min(seconds[1:]) / seconds[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
