"""The output of a Cluster's pods, merged."""

import contextlib
import heapq
import itertools
import queue
import time
from collections.abc import Callable, Container, Iterator
from typing import Any

from eagerfleet import Error
from eagerfleet.lowlevel.kube import REQUEST_SECONDS, Kube
from eagerfleet_operator.control.members import label_of
from eagerfleet_operator.kube.objects.owner import INDEX, JOB, job_label
from eagerfleet_operator.kube.objects.pod_building import MAIN_CONTAINER
from eagerfleet_operator.state.launch import COORDINATOR
from eagerfleet_operator.state.text import printable
from eagerfleet_proto.control.membership import Task
from eagerfleet_runtime.threads import spawn
from eagerfleet_runtime.timing import Backoff, Deadline

MAX_PODS = 256
MAX_LINES_PER_POD = 100_000
MAX_QUEUED_LINES = 10_000
POLL_SECONDS = 0.5
MAX_RECONNECT_SECONDS = 5.0
MAX_SILENCE_SECONDS = 7 * 24 * 3600.0
# How long `--follow` waits out an API server that does not answer.
OUTAGE_SECONDS = 60.0


def print_logs(name: str, namespace: str | None, context: str | None, task: Task | None, *, follow: bool) -> None:
    """Prints the log of one task, or of all pods."""
    kube = Kube(name, namespace, context)
    kube.cluster()
    selector = f"{JOB}={job_label(task.job)},{INDEX}={task.number}" if task else ""
    if follow:
        follow_logs(kube, selector)
        return
    logs = [
        [(at, _label(pod), line) for at, line in _lines(kube, pod, follow=False)] for pod in _started(kube, selector)
    ]
    for _, label, line in heapq.merge(*logs, key=lambda entry: entry[0]):
        print(f"[{label}] {line}")


class _Reader:
    """Follows one pod's log. Proxies and kubelets end such a stream at will, so it resumes where it left off."""

    def __init__(self, kube: Kube, pod: Any, lines: queue.Queue[str | Exception]) -> None:
        # As last listed. A spare's lines take its task's prefix once it is promoted.
        self.pod = pod
        self.is_gone = False
        self._kube = kube
        self._lines = lines
        # The timestamp of the last line passed on, and how many lines had that timestamp.
        self._position = ("", 0)
        self.thread = spawn("log", self._run, on_failure=lines.put)

    def _run(self) -> None:
        backoff = Backoff(POLL_SECONDS, MAX_RECONNECT_SECONDS)
        while not self.is_gone:
            is_last, before = _has_exited(self.pod), self._position
            with contextlib.suppress(Error):
                self._read(is_last)
                if is_last:
                    return
            if self._position != before:
                backoff.reset()
            time.sleep(backoff.next())

    def _read(self, is_last: bool) -> None:
        lines = _lines(self._kube, self.pod, follow=not is_last)
        for at, same_time in itertools.groupby(lines, key=lambda entry: entry[0]):
            for number, (_, line) in enumerate(same_time, 1):
                if (at, number) > self._position:
                    self._position = (at, number)
                    self._lines.put(f"[{_label(self.pod)}] {line}")


def follow_logs(
    kube: Kube,
    selector: str,
    on_status: Callable[[dict[str, Any]], None] = lambda _: None,
    apart_from: Container[str] = (),
) -> None:
    """Prints lines as they come, until the Cluster has ended. `apart_from` names pods."""
    lines: queue.Queue[str | Exception] = queue.Queue(MAX_QUEUED_LINES)
    readers: dict[str, _Reader] = {}
    has_ended, outage = False, Deadline(OUTAGE_SECONDS)
    last_call: Deadline | None = None
    while not last_call or not lines.empty() or (_are_reading(readers) and not last_call.has_passed):
        try:
            on_status(status := kube.cluster().get("status", {}))
            has_ended = status.get("phase") in ("Succeeded", "Failed")
            pods = [pod for pod in _started(kube, selector) if pod.metadata.name not in apart_from]
            readers = _readers_for(kube, pods, readers, lines)
            outage = Deadline(OUTAGE_SECONDS)
        except Error as error:
            if not readers or outage.has_passed or "not found" in str(error):
                raise
        if has_ended and not last_call:
            last_call = Deadline(REQUEST_SECONDS)
        _print_until(Deadline(POLL_SECONDS), lines)


def _readers_for(
    kube: Kube, pods: list[Any], old: dict[str, _Reader], lines: queue.Queue[str | Exception]
) -> dict[str, _Reader]:
    listed = {pod.metadata.name: pod for pod in pods}
    for name, reader in old.items():
        reader.pod, reader.is_gone = listed.get(name, reader.pod), name not in listed
    new = {name: _Reader(kube, pod, lines) for name, pod in listed.items() if name not in old}
    return {name: reader for name, reader in old.items() if name in listed or reader.thread.is_alive()} | new


def _are_reading(readers: dict[str, _Reader]) -> bool:
    return any(reader.thread.is_alive() for reader in readers.values())


def _print_until(deadline: Deadline, lines: queue.Queue[str | Exception]) -> None:
    with contextlib.suppress(queue.Empty):
        while not deadline.has_passed:
            if isinstance(line := lines.get(timeout=deadline.left), Exception):
                raise line
            print(line, flush=True)


def _has_exited(pod: Any) -> bool:
    name = (pod.metadata.annotations or {}).get(MAIN_CONTAINER)
    has_terminated = any(each.name == name and each.state.terminated for each in pod.status.container_statuses or ())
    return has_terminated or pod.status.phase in ("Succeeded", "Failed")


def _started(kube: Kube, selector: str) -> list[Any]:
    pods = [pod for pod in kube.pods(selector) if pod.status.phase != "Pending"]
    if len(pods) > MAX_PODS:
        raise Error(f"{len(pods)} pods are more than the {MAX_PODS} that can be merged; choose one with --task")
    return pods


def _label(pod: Any) -> str:
    labels = pod.metadata.labels
    return label_of(labels.get(JOB, COORDINATOR), int(labels[INDEX]) if INDEX in labels else None)


def _lines(kube: Kube, pod: Any, *, follow: bool) -> Iterator[tuple[str, str]]:
    """The pod's lines, each with the kubelet's timestamp. Those have a fixed width, so they sort as text."""
    with kube.translating():
        response = kube.core.read_namespaced_pod_log(
            pod.metadata.name,
            kube.namespace,
            container=(pod.metadata.annotations or {}).get(MAIN_CONTAINER),
            follow=follow,
            timestamps=True,
            tail_lines=MAX_LINES_PER_POD,
            _preload_content=False,
            _request_timeout=(REQUEST_SECONDS, MAX_SILENCE_SECONDS if follow else REQUEST_SECONDS),
        )
        for raw in response if response.status == 200 else ():
            # A stream can break within a line. The next one has it whole.
            if follow and not raw.endswith(b"\n"):
                return
            at, _, line = raw.decode(errors="replace").rstrip("\r\n").partition(" ")
            # The kubelet puts its own complaints into the stream, without a timestamp.
            if at[:4].isdecimal():
                yield at, printable(line.rpartition("\r")[2])
