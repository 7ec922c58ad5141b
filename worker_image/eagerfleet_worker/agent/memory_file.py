"""Files in the agent's memory, by which it shares large or frequent data with its program."""

import os
import weakref


class MemoryFile:
    """It lasts as long as this object, or as some process has it open."""

    def __init__(self) -> None:
        self._descriptor = os.memfd_create("eagerfleet")
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        weakref.finalize(self, os.close, self._descriptor)

    def fileno(self) -> int:
        """Its descriptor."""
        return self._descriptor
