"""Real engines under a membership that the test steers, and stock TensorFlow servers."""

import json
import operator
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import grpc
import pytest

import eagerfleet as ef
from eagerfleet_proto import rpc
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Notice, Slot
from tests.support.engines import Engines
from tests.support.tls import CLIENT_TOKEN, listen
from tests.support.waiting import eventually

T0, T1, T2, T3 = (f"/job:worker/task:{index}" for index in range(4))


def cpu(task):
    return task.replace("/task:", "/replica:0/task:") + "/device:CPU:0"


@contextmanager
def refused(code, text=""):
    with pytest.raises(ef.OpError, match=text or None) as caught:
        yield
    assert caught.value.code == ef.Code[code]


def gauge(engine, name):
    return float(re.search(rf"^\w*_{name} (\S+)$", engine.metrics(), re.MULTILINE)[1])


def in_background(work, *arguments):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work, *arguments)
    pool.shutdown(wait=False)
    return future


class Steered(Engines):
    """Engines with a stand-in for the coordinator, so that a test decides who hears of which epoch, and when."""

    def __init__(self, **options):
        self._announced = Membership()
        self._changed = threading.Condition()
        self._server = grpc.server(
            ThreadPoolExecutor(16), [rpc.FOLLOW.served_by(self._follow)], options=rpc.SERVER_OPTIONS
        )
        self.address = listen(self._server)
        self._server.start()
        super().__init__(**options)

    def _follow(self, request, call):
        sent = Membership()
        while call.is_active():
            with self._changed:
                self._changed.wait_for(lambda sent=sent: self._announced is not sent, 0.2)
                now = self._announced
            yield Notice() if now is sent else Notice(update=now.changes_since(sent))
            sent = now

    def connect(self, **options):
        return ef.connect(address=self.address, token=CLIENT_TOKEN, **options)

    def announce(self, membership):
        """Tells the clients alone."""
        with self._changed:
            self.membership = self._announced = membership
            self._changed.notify_all()
        return membership

    def publish(self, leaving=()):
        return self.announce(super().publish(leaving))

    def next_epoch(self, changes):
        """The next membership, with those fields of those slots changed. Nobody is told."""
        slots = dict(self.membership.slots)
        for name, fields in changes.items():
            old = slots[Task.parse(name)]
            slots[Task.parse(name)] = Slot(**{field.name: value for field, value in old.ListFields()} | fields)
        return replace(self.membership, epoch=self.membership.epoch + 1, slots=slots)

    def tell(self, membership, *names):
        for name in names:
            if self[name].process.poll() is None:
                self[name].seat(membership, Task.parse(name), self.peer_key)

    def vacate(self, name, loss="its node is gone"):
        """Gives a task up, whether or not it still runs."""
        membership = self.announce(self.next_epoch({name: {"member": "", "incarnation": 0, "loss": loss}}))
        self.tell(membership, *(str(task) for task, slot in membership.slots.items() if slot.incarnation))

    def settle(self):
        eventually(
            lambda: all(engine.settled == self.membership.epoch for engine in self.holders.values()),
            what="all tasks to settle",
            pause=0.001,
        )

    def close(self):
        self._server.stop(None).wait()
        super().close()


@contextmanager
def stock_servers(count):
    """The addresses of TensorFlow's own servers, by job."""
    script = Path(__file__).parents[1] / "conformance" / "stock_servers.py"
    with subprocess.Popen([sys.executable, script, "worker", str(count)], stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.terminate()


@contextmanager
def adding(connect, device, clients=3):
    """Has clients add to one variable with two copies, and checks in the end that it holds what they were told."""
    acknowledged, stop = [0] * clients, threading.Event()

    def add(index, variable):
        while not stop.is_set():
            variable.assign_add(1)
            acknowledged[index] += 1
            # Leaves the cores to the tasks that are starting.
            stop.wait(0.002)

    def wait_for_progress():
        before = list(acknowledged)
        eventually(lambda: any(each.done() for each in adders) or all(map(operator.gt, acknowledged, before)), 120)
        assert not [each.exception() for each in adders if each.done()]

    with ExitStack() as stack:
        contexts = [stack.enter_context(connect(timeout=120)) for _ in range(clients)]
        variables = [ctx.variable(0, name="total", device=device, copies=2) for ctx in contexts]
        adders = [in_background(add, index, variable) for index, variable in enumerate(variables)]
        try:
            yield wait_for_progress
        finally:
            stop.set()
        for adder in adders:
            adder.result(120)
        assert variables[0].numpy() == sum(acknowledged)
        print(f"{sum(acknowledged)} additions were acknowledged, and the variable holds as many")
