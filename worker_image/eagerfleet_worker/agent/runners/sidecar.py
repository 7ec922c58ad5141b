"""The runner for an image's entrypoint, which the kubelet starts in a container of its own."""

from eagerfleet_runtime.tasks import forever, race
from eagerfleet_worker.agent.runners.base import End, Runner, new_incarnation
from eagerfleet_worker.agent.runners.turns import await_turn, superseded


class Sidecar(Runner):
    """Starts no process. It passes the pod's start-up probe when the program may start, and ends with the pod."""

    noun = "command"

    async def live(self) -> End:
        """Never returns: to restart the program, the operator replaces the pod."""
        await await_turn(self.state, self.move_port)
        self.state.say(incarnation=new_incarnation())
        await race(self.keep_settled(), superseded(self.state))
        await forever()
