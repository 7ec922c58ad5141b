"""Clusters on Kubernetes, driven with kubectl, helm and eagerfleet as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
from functools import cached_property
from pathlib import Path

import psutil

from eagerfleet.lowlevel.cluster import find_endpoint
from tests.support.local import EAGERFLEET, Output, Remote, find_task, manifest
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
SYSTEM = "eagerfleet-e2e"
IN_LAB = bool(os.environ.get("IN_LAB"))
PATIENCE = 240


def kubectl(*arguments, namespace=None, check=True, input=None):
    command = ["kubectl", *(["-n", namespace] if namespace else []), *map(str, arguments)]
    result = subprocess.run(command, input=input, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert not check or result.returncode == 0, f"{command}: {result.stderr}"
    return result


def get(*arguments, namespace=None):
    found = json.loads(kubectl("get", *arguments, "-o", "json", namespace=namespace).stdout)
    return found.get("items", found)


def apply(*objects, namespace=None):
    kubectl(
        "apply",
        "-f",
        "-",
        namespace=namespace,
        input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}),
    )


@contextlib.contextmanager
def applied(*objects):
    """Objects of the whole Kubernetes cluster, for the length of a block."""
    apply(*objects)
    try:
        yield
    finally:
        kubectl("delete", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


@contextlib.contextmanager
def stand_in(api_version, kind, plural, scope="Namespaced"):
    """Another product's kind of object, with any content."""
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [served]}
    metadata = {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
    with applied(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": metadata,
            "spec": spec,
        }
    ):
        kubectl("wait", "--for=condition=Established", f"crd/{metadata['name']}")
        yield


def nodes():
    return sorted(node["metadata"]["name"] for node in get("nodes"))


def leader():
    return get("lease", "eagerfleet", namespace=SYSTEM)["spec"]["holderIdentity"].partition("_")[0]


def install(*settings, image=None, chart=ROOT / "charts/eagerfleet"):
    """Installs or upgrades the chart. In the lab the operator stays on the first node, which is never cut off."""
    repository, _, tag = (image or os.environ["IMAGE"]).rpartition(":")
    home = [r"nodeSelector.kubernetes\.io/hostname=node1"] * IN_LAB
    values = [f"image.repository={repository}", f"image.tag={tag}", "replicas=1", *home, *settings]
    command = ["helm", "upgrade", "--install", "eagerfleet", chart, "-n", SYSTEM]
    subprocess.run(
        [*command, *(f"--set={value}" for value in values)], check=True, stdout=subprocess.DEVNULL, timeout=PATIENCE
    )
    kubectl("rollout", "status", "deployment/eagerfleet", f"--timeout={PATIENCE}s", namespace=SYSTEM)
    kubectl("wait", "--for=condition=Established", "crd/clusters.eagerfleet.dev")


@contextlib.contextmanager
def new_namespace(name, security=None):
    labels = {"pod-security.kubernetes.io/enforce": security} if security else {}
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    eventually(lambda: get("serviceaccounts", namespace=name), PATIENCE)
    try:
        yield name
    finally:
        kubectl("delete", "efc", "--all", namespace=name, check=False)
        kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false", namespace=name)
        kubectl("delete", "namespace", name, "--wait=false")


@contextlib.contextmanager
def cordoned(*names):
    kubectl("cordon", *names)
    try:
        yield
    finally:
        kubectl("uncordon", *names)


@contextlib.contextmanager
def tainted(node, taint):
    kubectl("taint", "node", node, taint)
    try:
        yield
    finally:
        kubectl("taint", "node", node, f"{taint}-")


@contextlib.contextmanager
def cut_off(node):
    """Takes a lab node off the network."""
    assert IN_LAB
    subprocess.run(["ip", "link", "set", node, "down"], check=True)
    try:
        yield
    finally:
        subprocess.run(["ip", "link", "set", node, "up"], check=True)


def first_process(pod):
    """That of a lab pod. The lab has its own process namespace, so nothing else is seen from here."""
    assert IN_LAB
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("HOSTNAME") == pod:
                found.append(process)
    return next(process for process in found if process.parent() not in found)


class KubeCluster(Remote, Output):
    def __init__(self, namespace, jobs=None, name="test", **spec):
        self.namespace, self.name, self.lines = namespace, name, []
        self._closing = contextlib.ExitStack()
        if jobs:
            apply(manifest(jobs, name, **spec), namespace=namespace)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            print(
                kubectl("get", "efc,pods,events", "-o", "wide", namespace=self.namespace, check=False).stdout[-12_000:]
            )
            print(kubectl("logs", "deployment/eagerfleet", "--tail=40", namespace=SYSTEM, check=False).stdout)
            print(*self.lines[-40:], sep="\n")
        self._closing.close()

    @cached_property
    def endpoint(self):
        self.stored(lambda status: status["epoch"])
        return self._closing.enter_context(contextlib.closing(find_endpoint(self.name, namespace=self.namespace)))

    def kubectl(self, *arguments, **options):
        return kubectl(*arguments, namespace=self.namespace, **options)

    def cli(self, command, *arguments):
        words = [EAGERFLEET, command, self.name, *arguments, "-n", self.namespace]
        return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, timeout=PATIENCE).stdout

    def edit(self, **spec):
        self.kubectl("patch", "efc", self.name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def stored(self, condition, timeout=PATIENCE):
        """The first status of the resource that is up to date with its spec and meets `condition`."""

        def check():
            resource = get("efc", self.name, namespace=self.namespace)
            status = resource.get("status", {})
            return (
                status.get("observedGeneration") == resource["metadata"]["generation"] and condition(status) and status
            )

        return eventually(check, timeout, pause=0.3)

    def ready(self, timeout=PATIENCE):
        self.stored(lambda status: status["phase"] == "Ready", timeout)
        return super().ready(timeout)

    def pods(self, role=None):
        selector = f"eagerfleet.dev/cluster={self.name}" + (f",eagerfleet.dev/role={role}" if role else "")
        return {pod["metadata"]["name"]: pod for pod in get("pods", "-l", selector, namespace=self.namespace)}

    def event(self, reason):
        selector = f"--field-selector=involvedObject.kind=Cluster,involvedObject.name={self.name},reason={reason}"
        return eventually(lambda: get("events", selector, namespace=self.namespace), PATIENCE, reason, pause=0.3)[-1][
            "message"
        ]

    def kill(self, name, number=signal.SIGKILL, process="pid"):
        """Signals the agent ("pid") or the newest process below it ("enginePid") in a lab pod."""
        task = find_task(self.status(), name)
        agent = first_process(task["pod"])
        (
            agent if process == "pid" else max(agent.children(recursive=True), key=psutil.Process.create_time)
        ).send_signal(number)
        return task

    def move(self, name, node):
        """For a job without spares."""
        old = find_task(self.status(), name)
        if old["node"] != node:
            with cordoned(*(each for each in nodes() if each != node)):
                self.replace(name)
                self.recovered(old, PATIENCE)

    def follow_logs(self):
        command = [EAGERFLEET, "logs", self.name, "-f", "-n", self.namespace]
        process = self._closing.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self._reader = threading.Thread(target=lambda: [self.lines.append(line.rstrip()) for line in process.stdout])
        self._reader.start()
        self._closing.callback(self._reader.join)
        self._closing.callback(process.kill)


@contextlib.contextmanager
def shared_folder():
    """A folder that the lab's pods may write to, through `with_files`."""
    # Pods may still be writing when the test is over.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def with_files(namespace, job, files, shared=None):
    """The job with `files` under /scripts and, in the lab, a folder of this machine at its own path."""
    data = {Path(file).name: Path(file).read_text() for file in files}
    apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "scripts"}, "data": data}, namespace=namespace)
    volumes, mounts = (
        [{"name": "scripts", "configMap": {"name": "scripts"}}],
        [{"name": "scripts", "mountPath": "/scripts"}],
    )
    if shared:
        volumes.append({"name": "shared", "hostPath": {"path": str(shared)}})
        mounts.append({"name": "shared", "mountPath": str(shared)})
    return job | {"template": {"spec": {"volumes": volumes, "containers": [{"name": "task", "volumeMounts": mounts}]}}}
