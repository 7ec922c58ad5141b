"""Holds a TCP port for a server that has yet to start."""

import socket
from typing import Self


class Reservation:
    """Keeps a port from being handed to anyone else, while a server that sets SO_REUSEADDR can still listen on it."""

    def __init__(self, host: str, port: int = 0) -> None:
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((host, port))
        self.port: int = self._socket.getsockname()[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Gives the port up."""
        self._socket.close()
