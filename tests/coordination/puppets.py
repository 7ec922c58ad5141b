"""A local Cluster whose `command` tasks run puppet.py."""

import os
import signal
import socket
import sys
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import eagerfleet as ef
from tests.support.local import LocalCluster

PATIENCE = 120


class Puppet:
    def __init__(self, strings):
        self._strings = strings
        self.name, self.pid = self.result()

    def start(self, expression):
        self._strings.send(expression)
        return self

    def result(self):
        """What the expression gave, or the error that it raised."""
        assert self._strings.poll(PATIENCE), "the task did not answer"
        return self._strings.recv()

    def __call__(self, expression):
        return self.start(expression).result()

    def kill(self, number=signal.SIGKILL):
        os.kill(self.pid, number)

    def close(self):
        self._strings.close()


class Puppets:
    def __init__(self, listener, cluster):
        self.cluster = cluster
        self._listener = listener
        self._latest = {}

    def __getitem__(self, index):
        return self._latest[f"worker/{index}"]

    def meet(self, *indices):
        """Waits for a new start of each of these tasks."""
        awaited = {f"worker/{index}" for index in indices}
        while awaited:
            puppet = Puppet(Connection(self._listener.accept()[0].detach()))
            if puppet.name in self._latest:
                self._latest[puppet.name].close()
            self._latest[puppet.name] = puppet
            awaited.discard(puppet.name)

    def each(self, indices, expression):
        return [puppet.result() for puppet in [self[index].start(expression) for index in indices]]

    def coordinate(self):
        return ef.coordinate(address=self.cluster.address, token=self.cluster.token)

    def close(self):
        for puppet in self._latest.values():
            puppet.close()


@contextmanager
def puppets(directory, size, jobs=(), preload=("numpy",), **spec):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        command = [sys.executable, str(Path(__file__).with_name("puppet.py")), str(listener.getsockname()[1])]
        worker = {"replicas": size, "command": command, "preload": list(preload)}
        spec = {"failureTimeout": "60s"} | spec
        with LocalCluster(directory, {"worker": worker, **dict(jobs)}, **spec) as cluster:
            troupe = Puppets(listener, cluster)
            troupe.meet(*range(size))
            cluster.ready()
            yield troupe
        troupe.close()
