"""Gives the state to the agent: when that asks, at a planned stop, or at the script's exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import signal
import sys
import threading

from eagerfleet_hooks import channel
from eagerfleet_hooks.training import folder, state_file
from eagerfleet_hooks.training.link import Link
from eagerfleet_hooks.training.recorder import Recorder


def wait_to_be_killed() -> None:
    """Never returns. Raising would run the script's own clean-up, which may save."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    threading.Event().wait()


class Handover:
    """Listens to the agent from a thread of its own, since the script's may be stuck in a collective."""

    def __init__(self, link: Link, task: str) -> None:
        # None until the script has caught up, and if it can hold no state.
        self.recorder: Recorder | None = None
        # During a replay, the file of the state and what it is.
        self.incoming: tuple[str, channel.Held] | None = None
        self.is_in_call = False
        self._link = link
        self._task = task
        self._pid = os.getpid()
        self._is_due = self._writes_folder = self._is_done = False
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, name="eagerfleet-hooks", daemon=True).start()
        atexit.register(self._at_exit)

    def before_call(self, *, is_training: bool) -> None:
        """Stops the script here, if it is to stop at its next step."""
        self.is_in_call = True
        if self._is_done or (self._is_due and is_training):
            self._hand_over()
            wait_to_be_killed()

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            for message in self._link.messages:
                if isinstance(message, channel.Stop):
                    self._writes_folder = message.writes_folder
                    if callable(signal.getsignal(signal.SIGTERM)):
                        self._link.send(channel.HasHandler())
                        continue
                    self._is_due = True
                    # A call may never end now, since a peer can have stopped before it.
                    if not self.is_in_call and not self.incoming:
                        continue
                self._hand_over()

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            self._link.send(channel.Exiting())
            self._hand_over()

    def _hand_over(self) -> None:
        with self._lock:
            if self._is_done:
                return
            self._is_done, held = True, channel.Held(0, 0, 0, "")
            try:
                held = self._write()
                if held.position and self._writes_folder and self._link.begin.folder:
                    folder.store(self._link.begin.outgoing_path, self._link.begin.folder, self._task, held.position)
            except Exception as error:
                held = channel.Held(held.position, held.digest, held.step, str(error))
            self._link.send(held)

    def _write(self) -> channel.Held:
        path, incoming, recorder = self._link.begin.outgoing_path, self.incoming, self.recorder
        if incoming:
            if incoming[0] != path:
                shutil.copyfile(incoming[0], path)
            return incoming[1]
        if not recorder or not recorder.position:
            return channel.Held(0, 0, 0, "")
        state = recorder.state()
        with open(path, "wb") as file:
            state_file.write(state, file.write)
        return channel.Held(state.position, state.digest, state.step, "")
