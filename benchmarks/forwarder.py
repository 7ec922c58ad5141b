"""Gigabytes a second through the forwarder's relay, beside a direct connection, on loopback."""

import multiprocessing
import socket
import threading
import time

from benchmarks.figures import Figures
from eagerfleet_worker.agent.relay import Relay

BYTES, SAMPLES = 256 << 20, 9


def drain(listener: socket.socket) -> None:
    buffer = bytearray(1 << 20)
    while True:
        with listener.accept()[0] as connection:
            while connection.recv_into(buffer):
                pass


def relay(listener: socket.socket, target: tuple[str, int]) -> None:
    while True:
        ended = threading.Event()
        Relay(listener.accept()[0], socket.create_connection(target), lambda _, ended=ended: ended.set())
        ended.wait()


def send(address: tuple[str, int], data: bytes) -> float:
    with socket.create_connection(address) as connection:
        began = time.perf_counter()
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)
        return len(data) / (time.perf_counter() - began) / 1e9


if __name__ == "__main__":
    results, payload = Figures("forwarder"), bytes(BYTES)
    with socket.create_server(("127.0.0.1", 0)) as sink, socket.create_server(("127.0.0.1", 0)) as hop:
        forking = multiprocessing.get_context("fork")
        forking.Process(target=drain, args=(sink,), daemon=True).start()
        forking.Process(target=relay, args=(hop, sink.getsockname()), daemon=True).start()
        for _ in range(SAMPLES):
            results.add("GB/s", "ours", send(hop.getsockname(), payload))
            results.add("GB/s", "baseline", send(sink.getsockname(), payload))
    results.print()
