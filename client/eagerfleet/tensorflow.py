"""Connects TensorFlow's own eager context to a Cluster, and keeps it up to date as tasks are replaced or scaled."""

from __future__ import annotations

import atexit
import importlib
import logging
import socket
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

from eagerfleet._cluster.endpoint import Endpoint, find_endpoint
from eagerfleet._cluster.follower import Follower
from eagerfleet._cluster.gate import open_gate, sharing_ports
from eagerfleet._errors import DeadlineExceededError, Error
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.rpc import join_address, split_address
from eagerfleet_runtime.address_filter import Gate
from eagerfleet_runtime.threads import spawn
from eagerfleet_runtime.timing import Backoff, Deadline

__all__ = ["Connection", "connect"]

_CLIENT_JOB = "localhost"
_SERVING_ENGINES = ("numpy", "tensorflow")
_POLL_SECONDS = 0.1
_PROBE_SECONDS = 2.0
_CLOSE_SECONDS = 20.0

_log = logging.getLogger(__name__)
# TensorFlow has one context to a process.
_in_use = threading.Lock()
# TensorFlow's server cannot be stopped, so its gate has to outlast the connection.
_gates: list[Gate] = []


class _Holder(NamedTuple):
    address: str
    incarnation: int


def connect(*, address: str | None = None, token: str | None = None, timeout: float = 60.0) -> Connection:
    """Makes the tasks of the Cluster at `address`, or of the environment's, devices of this process's TensorFlow.

    Waits up to `timeout` seconds for all of them. They must be able to reach this process.
    """
    endpoint = find_endpoint(address=address, token=token)
    if not _in_use.acquire(blocking=False):
        raise Error("TensorFlow follows a Cluster already: close that connection first")
    connection = Connection(endpoint)
    try:
        connection._start(Deadline(timeout))
    except BaseException:
        connection.close()
        raise
    return connection


class Connection:
    """Keeps TensorFlow's context in step with a Cluster's membership. `connect` makes one."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._epoch = 0
        self._holders: Mapping[Task, _Holder] = {}
        # Why the next epoch has not been reached yet, and why it never will be.
        self._obstacle = ""
        self._failure = ""
        self._updated = threading.Condition()
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []  # noqa: TID251 (only the type)
        self._follower = Follower(endpoint)
        atexit.register(self.close)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def epoch(self) -> int:
        """The latest epoch that TensorFlow has been brought to."""
        return self._epoch

    def devices(self, job: str | None = None) -> list[str]:
        """A name for `tf.device` for each task that TensorFlow knows."""
        return [task.tf_name for task in sorted(self._holders) if job in (None, task.job)]

    def wait_for_epoch(self, epoch: int, timeout: float = 60.0) -> int:
        """Waits until TensorFlow is at that epoch or a later one, and returns the one reached."""
        with self._updated:
            self._updated.wait_for(lambda: self._epoch >= epoch or self._closed.is_set() or self._failure, timeout)
        if self._epoch >= epoch:
            return self._epoch
        if self._closed.is_set():
            raise Error("the connection to the Cluster is closed")
        if self._failure:
            raise Error(self._failure)
        why = f": {self._obstacle}" if self._obstacle else ""
        raise DeadlineExceededError(f"the epoch is still {self._epoch}, not {epoch}, after {timeout:g} s{why}")

    def close(self) -> None:
        """Stops following the Cluster. TensorFlow keeps the tasks that it has."""
        with self._updated:
            if self._closed.is_set():
                return
            self._closed.set()
            self._updated.notify_all()
        atexit.unregister(self.close)
        self._follower.close()
        deadline = Deadline(_CLOSE_SECONDS)
        for thread in self._threads:
            thread.join(deadline.left)
        _in_use.release()

    def _start(self, deadline: Deadline) -> None:
        first = self._follower.first(deadline.seconds)
        # During a roll a task's engine can differ from its job's. A job without tasks may yet be scaled up.
        if not _serving(first) and not any(job.engine in _SERVING_ENGINES for job in first.jobs.values()):
            raise Error("the Cluster has no job with `engine: numpy` or `engine: tensorflow`")
        tf, context = _tensorflow()
        backoff = Backoff(_POLL_SECONDS / 4, _POLL_SECONDS)
        while True:
            membership = self._follower.membership
            holders = _serving(membership)
            absent = [task for task, holder in holders.items() if not _is_listening(holder)]
            if holders and not absent:
                break
            if deadline.has_passed:
                missing = ", ".join(map(str, absent)) or "any task"
                raise DeadlineExceededError(f"no answer from {missing} within {deadline.seconds:g} s")
            time.sleep(backoff.next())
        if context.get_server_def() is None:
            _join(tf, holders)
        else:
            _update(tf, context, holders)
        self._epoch, self._holders = membership.epoch, holders
        self._threads = [
            spawn("eagerfleet-tensorflow-updates", self._keep_up, on_failure=self._fail),
            spawn("eagerfleet-tensorflow-losses", self._cut_off_lost_tasks, on_failure=self._fail),
        ]

    def _fail(self, error: Exception) -> None:
        """Records why TensorFlow is no longer kept up to date, for `wait_for_epoch` to raise."""
        with self._updated:
            cause = str(error) if isinstance(error, Error) else f"internal error: {error!r}"
            self._failure = self._failure or f"TensorFlow no longer follows the Cluster: {cause}"
            self._updated.notify_all()

    def _keep_up(self) -> None:
        try:
            while not self._closed.is_set():
                membership = self._follower.wait(lambda membership: membership.epoch > self._epoch, 60)
                if membership and not self._adopt(membership):
                    self._closed.wait(_POLL_SECONDS)
        except Error as error:  # The follower was closed or refused, or has failed.
            self._fail(error)

    def _adopt(self, membership: Membership) -> bool:
        """Updates TensorFlow to a membership. False if that must be tried again.

        A lost task stays listed until its successor serves, or TensorFlow would run its ops elsewhere.
        """
        holders = {
            task: each for task, each in _serving(membership).items() if each.incarnation or task in self._holders
        }
        # TensorFlow waits without end for a new task that does not answer.
        absent = [task for task, each in holders.items() if each != self._holders.get(task) and not _is_listening(each)]
        if absent:
            self._obstacle = f"no answer from {', '.join(map(str, absent))}"
            return False
        if holders != self._holders:
            tf, context = _tensorflow()
            try:
                _update(tf, context, holders)
            except tf.errors.OpError as error:
                if self._obstacle != error.message:
                    _log.warning("TensorFlow cannot go to epoch %d yet: %s", membership.epoch, error.message)
                self._obstacle = error.message
                return False
        with self._updated:
            self._epoch, self._holders, self._obstacle = membership.epoch, holders, ""
            self._updated.notify_all()
        return True

    def _cut_off_lost_tasks(self) -> None:
        """TensorFlow waits on a frozen task for ever, in ops and in updates alike, and dials it again once cut off."""

        def lost(membership: Membership) -> set[str]:
            held = {slot.address for slot in membership.slots.values() if slot.member}
            return {holder.address for holder in self._holders.values()} - held

        with suppress(Error):  # The follower has ended, which `_keep_up` reports.
            while not self._closed.wait(_POLL_SECONDS):
                if membership := self._follower.wait(lost, 1):
                    _cut_connections(lost(membership))


def _tensorflow() -> tuple[Any, Any]:
    """TensorFlow, and its module for the eager context. No public function of it can change a cluster safely."""
    try:
        return importlib.import_module("tensorflow"), importlib.import_module("tensorflow.python.eager.context")
    except ImportError as error:
        raise Error(f"eagerfleet.tensorflow needs TensorFlow: {error}") from error


def _serving(membership: Membership) -> dict[Task, _Holder]:
    return {
        task: _Holder(slot.address, slot.incarnation)
        for task, slot in membership.slots.items()
        if membership.engine(task) in _SERVING_ENGINES
    }


def _is_listening(holder: _Holder) -> bool:
    if holder.incarnation:
        with suppress(OSError), socket.create_connection(split_address(holder.address), _PROBE_SECONDS):
            return True
    return False


def _jobs(holders: Mapping[Task, _Holder]) -> dict[str, dict[int, str]]:
    jobs: dict[str, dict[int, str]] = {}
    for task, holder in holders.items():
        jobs.setdefault(task.job, {})[task.number] = holder.address
    return jobs


def _admit(holders: Mapping[Task, _Holder]) -> None:
    for gate in _gates:
        gate.admit({split_address(each.address)[0] for each in holders.values() if each.address})


def _join(tf: Any, holders: Mapping[Task, _Holder]) -> None:
    """Tasks dial the client back, so it must be listed at an address that they can reach."""
    peer = split_address(next(iter(holders.values())).address)
    with socket.socket(socket.AF_INET6 if ":" in peer[0] else socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect(peer)
        host = route.getsockname()[0]
    _gates.append(gate := open_gate())
    _admit(holders)
    with sharing_ports():
        jobs = _jobs(holders) | {_CLIENT_JOB: {0: join_address(host, gate.port)}}
        tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(jobs), job_name=_CLIENT_JOB)
        tf.config.list_logical_devices()  # Until something needs the context, TensorFlow connects to nothing.


def _update(tf: Any, context: Any, holders: Mapping[Task, _Holder]) -> None:
    _admit(holders)
    server_def = tf.train.ServerDef()
    server_def.CopyFrom(context.get_server_def())
    jobs = _jobs(holders) | {
        job.name: dict(job.tasks) for job in server_def.cluster.job if job.name == server_def.job_name
    }
    server_def.cluster.CopyFrom(tf.train.ClusterSpec(jobs).as_cluster_def())
    context.ensure_initialized()
    context.update_server_def(server_def)


def _cut_connections(addresses: Collection[str]) -> None:
    """Shuts down this process's sockets to those addresses, since TensorFlow has no call that would."""
    targets = {split_address(address) for address in addresses}
    for each in psutil.Process().net_connections("tcp"):
        if each.raddr and (each.raddr.ip.removeprefix("::ffff:"), each.raddr.port) in targets:
            with suppress(OSError), socket.fromfd(each.fd, each.family, each.type) as twin:
                if twin.getsockname()[:2] == each.laddr:  # Or else its number has been used again.
                    twin.shutdown(socket.SHUT_RDWR)
