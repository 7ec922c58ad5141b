"""`eagerfleet demo`: trains a small model on a local Cluster, through a kill and a resize."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

import eagerfleet as ef
from eagerfleet.lowlevel.cluster import Endpoint, ask
from eagerfleet_operator.cli.render import status_view
from eagerfleet_operator.local.process import Discard
from eagerfleet_operator.local.session import running
from eagerfleet_operator.local.signals import Signals
from eagerfleet_operator.spec.model import API_VERSION
from eagerfleet_operator.spec.validation import check_cluster
from eagerfleet_proto.stubs.control_pb2 import Request
from eagerfleet_runtime.tasks import race
from eagerfleet_runtime.threads import spawn
from eagerfleet_runtime.timing import Deadline

JOBS = {"ps": {"replicas": 1}, "worker": {"replicas": 3, "spares": 1}}
FEATURES = 8
STEPS_PER_ACT = 40
# A pace that a person can follow.
STEP_SECONDS = 0.04
TIMEOUT_SECONDS = 60.0


class Model:
    """Linear regression. The weights live on the parameter server, and each step runs on one worker."""

    def __init__(self, context: ef.Context) -> None:
        self._context = context
        self._random = np.random.default_rng(0)
        self._truth = self._random.normal(size=(FEATURES, 1))
        self._weights = context.variable(np.zeros((FEATURES, 1)), name="weights", device="/job:ps/task:0")
        self.steps = 0

    @property
    def error(self) -> float:
        """How far the worst weight is from its true value."""
        return float(np.abs(self._weights.numpy() - self._truth).max())

    def step(self, worker: int) -> None:
        """Makes one step of gradient descent on that worker."""
        inputs = self._random.normal(size=(32, FEATURES))
        with self._context.device(f"/job:worker/task:{worker}"):
            x, x_t, y = map(self._context.constant, (inputs, inputs.T, inputs @ self._truth))
            change = x_t @ (y - x @ self._weights) * (0.08 / len(inputs))
        self._weights.assign_add(change)
        self.steps += 1


class Show:
    """The demo's script, with a live view of the Cluster."""

    def __init__(self, endpoint: Endpoint, live: Live) -> None:
        self._endpoint = endpoint
        self._live = live

    def play(self) -> int:
        """Plays it through, and returns the exit code."""
        self._say("Starting a parameter server, three workers and a spare as local processes.")
        self._await(lambda status: status["jobs"]["worker"]["sparesReady"])
        with ef.connect(address=self._endpoint.address, token=self._endpoint.token) as context:
            model = Model(context)
            self._train(model, workers=3)
            self._kill_a_worker(context, model)
            self._train(model, workers=3)
            self._say("Scaling to five workers.")
            ask(self._endpoint, Request(scale=Request.Scale(job="worker", replicas=5)), TIMEOUT_SECONDS)
            self._await(lambda status: status["jobs"]["worker"]["ready"] == 5)
            self._train(model, workers=5)
        self._say("Done. Next: `eagerfleet run examples/cluster.yaml`, or the same file with `kubectl apply -f`.")
        return 0

    def _kill_a_worker(self, context: ef.Context, model: Model) -> None:
        victim = next(task for task in self._refresh()["tasks"] if (task["job"], task["index"]) == ("worker", 1))
        self._say(f"Killing worker/1 (kill -9 {victim['pid']}).")
        epoch, began = context.epoch, time.monotonic()
        os.kill(victim["pid"], signal.SIGKILL)
        context.wait_for_epoch(epoch + 1, timeout=TIMEOUT_SECONDS)
        model.step(worker=1)
        self._say(f"Recovered: the spare ran worker/1's next step {time.monotonic() - began:.2f} s after the kill.")

    def _train(self, model: Model, workers: int) -> None:
        for _ in range(STEPS_PER_ACT):
            model.step(model.steps % workers)
            self._refresh(f"step {model.steps}, largest error of a weight {model.error:.5f}")
            time.sleep(STEP_SECONDS)
        self._say(f"Trained to step {model.steps} on {workers} workers; largest error of a weight {model.error:.5f}.")

    def _await(self, condition: Callable[[dict[str, Any]], object]) -> None:
        deadline = Deadline(TIMEOUT_SECONDS)
        while (status := self._refresh())["phase"] != "Ready" or not condition(status):
            if deadline.has_passed:
                raise ef.Error(f"the demo's Cluster is {status['phase']}: {status['message']}")
            time.sleep(STEP_SECONDS)

    def _refresh(self, footer: str = "") -> dict[str, Any]:
        status: dict[str, Any] = ask(self._endpoint, Request(status={}), TIMEOUT_SECONDS)
        self._live.update(Group(Text(), status_view(status), Text(footer)))
        return status

    def _say(self, text: str) -> None:
        self._live.console.print(Text(text), soft_wrap=True)


async def show() -> int:
    """Starts the Cluster, and plays the demo on it."""
    cluster = check_cluster(
        {"apiVersion": API_VERSION, "kind": "Cluster", "metadata": {"name": "demo"}, "spec": {"jobs": JOBS}}
    )
    logging.disable(logging.WARNING)
    async with running(cluster, Discard(), is_recorded=False) as session:
        with Live(console=Console(), refresh_per_second=10) as live:
            return int(await race(Signals().next(), _in_background(Show(session.endpoint, live).play)))


async def _in_background(work: Callable[[], int]) -> int:
    """Unlike `asyncio.to_thread`, it does not hold up the exit after Ctrl-C."""
    outcome: Future[int] = Future()
    outcome.set_running_or_notify_cancel()

    def finish() -> None:
        try:
            outcome.set_result(work())
        except ef.Error as error:
            outcome.set_exception(error)

    spawn("demo", finish, on_failure=outcome.set_exception)
    return await asyncio.wrap_future(outcome)
