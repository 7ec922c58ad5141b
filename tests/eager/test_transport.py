"""HTTP/2 as other peers than gRPC's own may speak it."""

import random
import socket
import struct
from contextlib import suppress

import grpc
import numpy as np
import pytest

from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import eager_rpc, tensors
from eagerfleet_worker.numpy_engine.transport import frames
from eagerfleet_worker.numpy_engine.transport.frames import DATA, END_HEADERS, END_STREAM, HEADERS, frame
from tests.eager.wire import STREAM, A, device, metric, outcome, raw_connection, refused
from tests.support.waiting import eventually

GET_STATUS = frames.header_block((":path", eager_rpc.GET_STATUS.path))
EMPTY_MESSAGE = bytes(5)


@pytest.fixture
def peer(fleet):
    with raw_connection(fleet[A]) as connection:
        yield connection


def test_padding_continuations_and_tiny_frames_are_read(peer):
    request = frame(HEADERS, frames.PADDED | frames.PRIORITY, 1, b"\2" + bytes(5) + GET_STATUS[:9] + b"..")
    request += frame(frames.CONTINUATION, END_HEADERS, 1, GET_STATUS[9:]) + frame(99, 0, 0, b"unknown kind")
    request += frame(DATA, frames.PADDED, 1, b"\1\0.") * 5 + frame(DATA, END_STREAM, 1)
    for byte in request:
        peer.sendall(bytes([byte]))
    data, code = outcome(peer)
    assert (code, pb.GetStatusResponse.FromString(data).device_attributes[0].name) == (Code.OK, device(A))


@pytest.mark.parametrize(
    ("flags", "data", "code"),
    [
        (0, struct.pack(">BI", 1, 0), Code.UNIMPLEMENTED),
        (0, EMPTY_MESSAGE * 2, Code.INVALID_ARGUMENT),
        (END_STREAM, b"", Code.INVALID_ARGUMENT),
        (END_STREAM, struct.pack(">BI", 0, 2) + b"\xff\xff", Code.INVALID_ARGUMENT),
    ],
    ids=["compressed", "two requests", "no request", "no protobuf"],
)
def test_a_bad_message_is_refused_at_once(peer, flags, data, code):
    peer.sendall(frame(HEADERS, END_HEADERS, 1, GET_STATUS) + frame(DATA, flags, 1, data))
    assert outcome(peer) == (b"", code)


def test_an_unknown_method_points_to_the_other_engine(fleet):
    with grpc.insecure_channel(fleet[A].address) as channel, refused("UNIMPLEMENTED", "engine: tensorflow"):
        channel.unary_unary("/tensorflow.WorkerService/RunGraph")(b"", timeout=60)


def test_streams_carry_more_than_their_windows_both_ways(session):
    values = [np.full(size, size, np.int32) for size in (12 << 20, 1, 3 << 20, 70_000, 0, 3 << 20)]
    replies = session.stream(A, *(session.op("Identity", value, inline=True) for value in values))
    for value, reply in zip(values, replies, strict=True):
        assert np.array_equal(tensors.decode(reply.queue_response[0].tensor[0]), value)


def test_random_frames_cost_only_their_own_connection(fleet, session):
    connections = metric(fleet[A], "connections")
    rng = random.Random(0)
    payloads = [b"", GET_STATUS, STREAM, EMPTY_MESSAGE, bytes(4), bytes(6), b"\xff" * 4, b"\0\4\xff\xff\xff\xff"]
    for _ in range(300):
        sent = rng.choice([frames.PREFACE] * 9 + [b"GET / HTTP/1.1\r\n\r\n"])
        for _ in range(12):
            payload = rng.choice([*payloads, rng.randbytes(rng.randrange(20))])
            sent += frame(
                rng.choice([0, 0, 1, 1, *range(10)]), rng.choice([0, 1, 4, 4, 5, 8]), rng.randrange(6), payload
            )
        with socket.create_connection(("127.0.0.1", fleet[A].port), timeout=60) as peer, suppress(OSError):
            peer.sendall(sent)
            peer.shutdown(socket.SHUT_WR)
            while peer.recv(1 << 16):
                pass
    assert session.value(A, "Neg", 1.0) == -1
    eventually(lambda: metric(fleet[A], "connections") <= connections)
