"""Both ends of HTTP/2 as the `h2` library speaks it, which raises at any breach of the protocol. Tests drive them."""

import socket
import struct
from collections import defaultdict

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.settings import SettingCodes

from eagerfleet_proto.rpc import split_address
from tests.eager.wire import TIMEOUT

OPENING = [(":status", "200"), ("content-type", "application/grpc")]


def framed(message):
    data = message.SerializeToString()
    return struct.pack(">BI", 0, len(data)) + data


class Peer:
    """One connection. It keeps all that it has read, and gives window back as it reads."""

    def __init__(self, connected, *, is_client, **settings):
        self.socket = connected
        self.h2 = H2Connection(H2Configuration(client_side=is_client, header_encoding="utf-8"))
        self.events, self.headers, self.data, self.ended = [], defaultdict(dict), defaultdict(bytearray), []
        self.is_closed = False
        connected.settimeout(TIMEOUT)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.h2.initiate_connection()
        self.h2.update_settings({SettingCodes[name]: value for name, value in settings.items()})
        self.until(lambda: len(self.seen(events.SettingsAcknowledged)) == 2)

    @classmethod
    def dial(cls, address, **settings):
        return cls(socket.create_connection(split_address(address)), is_client=True, **settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def until(self, condition):
        self.flush()
        while not condition():
            assert not self.is_closed, "the connection was closed"
            received = self.socket.recv(1 << 16)
            self.is_closed = not received
            for event in self.h2.receive_data(received) if received else ():
                self._note(event)
            self.flush()

    def _note(self, event):
        self.events.append(event)
        match event:
            case events.DataReceived():
                self.data[event.stream_id] += event.data
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            case events.RequestReceived() | events.ResponseReceived() | events.TrailersReceived():
                self.headers[event.stream_id].update(event.headers)
            case events.StreamEnded():
                self.ended.append(event.stream_id)

    def send(self, stream, data):
        while data:
            self.until(lambda: self.h2.local_flow_control_window(stream))
            size = min(self.h2.local_flow_control_window(stream), self.h2.max_outbound_frame_size)
            self.h2.send_data(stream, data[:size])
            data = data[size:]

    def ask(self, path, *messages, end=True):
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, [(":method", "POST"), (":scheme", "http"), (":authority", "h2"), (":path", path)])
        self.send(stream, b"".join(map(framed, messages)))
        if end:
            self.h2.end_stream(stream)
        self.flush()
        return stream

    def echo(self, stream):
        """Answers a request with its own bytes."""
        self.until(lambda: stream in self.ended)
        self.h2.send_headers(stream, OPENING)
        self.send(stream, bytes(self.data[stream]))
        self.h2.send_headers(stream, [("grpc-status", "0")], end_stream=True)
        self.flush()
