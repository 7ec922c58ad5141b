"""The runner for an image's entrypoint, which the kubelet starts in a container of its own."""

import contextlib
import os
from pathlib import Path

from eagerfleet_proto.control import variables
from eagerfleet_runtime.tasks import forever, race
from eagerfleet_worker.agent.runners.base import End, Runner, new_incarnation
from eagerfleet_worker.agent.runners.turns import await_turn, superseded


class Sidecar(Runner):
    """Starts no process. It passes the pod's start-up probe when the program may start, and ends with the pod."""

    noun = "command"

    async def pause(self) -> None:
        """The program's liveness probe fails from now on, so the kubelet ends it. This leaves the reason."""
        with contextlib.suppress(OSError):
            Path(os.environ[variables.LAST_WORDS]).write_text(variables.CUT_OFF_WORDS)

    async def live(self) -> End:
        """Never returns: to restart the program, the operator replaces the pod."""
        self.state.say(
            exposure="it runs its image's entrypoint, which the agent cannot guard; give the job a `command`"
        )
        await await_turn(self.state, self.move_port)
        self.state.say(incarnation=new_incarnation())
        await race(self.keep_settled(), superseded(self.state))
        await forever()
