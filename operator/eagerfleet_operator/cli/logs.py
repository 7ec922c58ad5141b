"""The output of a Cluster's pods, merged."""

import contextlib
import heapq
import threading
import time
from collections.abc import Iterator
from typing import Any

from eagerfleet import Error
from eagerfleet.lowlevel.kube import REQUEST_SECONDS, Kube
from eagerfleet_operator.control.backend import label_of
from eagerfleet_operator.kube.objects.owner import INDEX, JOB, job_label
from eagerfleet_operator.kube.objects.pod_building import MAIN_CONTAINER
from eagerfleet_operator.state.record import COORDINATOR
from eagerfleet_proto.control.membership import Task

MAX_PODS = 256
MAX_LINES_PER_POD = 100_000
POLL_SECONDS = 0.5
MAX_SILENCE_SECONDS = 7 * 24 * 3600.0


def print_logs(name: str, namespace: str | None, context: str | None, task: Task | None, *, follow: bool) -> None:
    kube = Kube(name, namespace, context)
    kube.cluster()
    selector = f"{JOB}={job_label(task.job)},{INDEX}={task.number}" if task else ""
    if follow:
        _follow(kube, selector)
        return
    logs = [
        [(at, _label(pod), line) for at, line in _lines(kube, pod, follow=False)] for pod in _started(kube, selector)
    ]
    for _, label, line in heapq.merge(*logs, key=lambda entry: entry[0]):
        print(f"[{label}] {line}")


def _follow(kube: Kube, selector: str) -> None:
    """Until the Cluster ends. A spare's lines take its task's prefix once it is promoted."""
    labels: dict[str, str] = {}
    readers: dict[str, threading.Thread] = {}
    printing = threading.Lock()

    def read(pod: Any) -> None:
        with contextlib.suppress(Error, BrokenPipeError):
            for _, line in _lines(kube, pod, follow=True):
                with printing:
                    print(f"[{labels.get(pod.metadata.name) or _label(pod)}] {line}", flush=True)

    while True:
        has_ended = kube.cluster().get("status", {}).get("phase") in ("Succeeded", "Failed")
        pods = {pod.metadata.name: pod for pod in _started(kube, selector)}
        readers = {name: reader for name, reader in readers.items() if name in pods or reader.is_alive()}
        labels = {name: _label(pod) for name, pod in pods.items()}
        for name in pods.keys() - readers.keys():
            readers[name] = threading.Thread(target=read, args=(pods[name],), daemon=True)
            readers[name].start()
        if has_ended:
            for reader in readers.values():
                reader.join(REQUEST_SECONDS)
            return
        time.sleep(POLL_SECONDS)


def _started(kube: Kube, selector: str) -> list[Any]:
    pods = [pod for pod in kube.pods(selector) if pod.status.phase != "Pending"]
    if len(pods) > MAX_PODS:
        raise Error(f"{len(pods)} pods are more than the {MAX_PODS} that can be merged; choose one with --task")
    return pods


def _label(pod: Any) -> str:
    labels = pod.metadata.labels
    return label_of(labels.get(JOB, COORDINATOR), int(labels[INDEX]) if INDEX in labels else None)


def _lines(kube: Kube, pod: Any, *, follow: bool) -> Iterator[tuple[str, str]]:
    """Each with the kubelet's timestamp."""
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
            at, _, line = raw.decode(errors="replace").rstrip("\r\n").partition(" ")
            yield at, line
