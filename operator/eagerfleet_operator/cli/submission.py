"""Applies a Cluster together with its source, and follows it to its end."""

import base64
import contextlib
import hashlib
import secrets
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eagerfleet import Error
from eagerfleet.lowlevel.kube import Kube
from eagerfleet_operator.cli.logs import follow_logs
from eagerfleet_operator.kube.objects.owner import ROLE, UID, Owner
from eagerfleet_operator.report.advice import ADVICE, own_error
from eagerfleet_operator.spec.documents import BadInputError, read_documents
from eagerfleet_operator.spec.model import GROUP, PLURAL, SOURCE_KEY, VERSION, Cluster
from eagerfleet_operator.spec.validation import check_spec, load_one_cluster
from eagerfleet_operator.starter.source import pack
from eagerfleet_operator.state.launch import launch_of
from eagerfleet_operator.state.reasons import Reason
from eagerfleet_operator.state.text import printable
from eagerfleet_runtime.timing import Deadline

Object = dict[str, Any]

OPERATOR_SECONDS, STOP_SECONDS, POLL_SECONDS = 30.0, 120.0, 0.5
NO_CLUSTER = "Install kubectl and give it a context for your cluster, or start a small one with kind or minikube."
NO_CHART = "Install it: helm install eagerfleet charts/eagerfleet, as the README describes."
PASSING = (Reason.STARTING, Reason.UPDATING, Reason.COORDINATOR_UNAVAILABLE)


def submit_and_follow(file: Path, folder: Path, namespace: str | None, context: str | None) -> int:
    """Returns the exit code."""
    cluster, packed = _load(file), pack(folder)
    own = cluster.metadata.get("namespace")
    if namespace and own and namespace != own:
        raise BadInputError(f"{file}: its namespace is {own}, and not {namespace}")
    kube = _connect(cluster.name, namespace or own, context)
    _apply(kube, _document(cluster, folder), packed)
    _say(f"{kube.name} is submitted with {len(packed):,} bytes of source. Ctrl-C leaves it running.")
    no_operator = f"no operator has taken {kube.name} up. Check that it runs and watches {kube.namespace}. {NO_CHART}"
    first = _await(kube, _is_observed, OPERATOR_SECONDS, no_operator)
    if refusal := next((each for each in first["status"]["conditions"] if each["reason"] == Reason.INVALID_SPEC), None):
        raise BadInputError(f"{file}: {refusal['message']}")
    last: Object = {}

    def tell(status: Object) -> None:
        if status["reason"] not in (last.get("reason"), *PASSING) and status["phase"] != "Failed":
            _say(" ".join(filter(None, (f"{status['phase']}: {status['message']}.", ADVICE.get(status["reason"])))))
        last.update(status)

    # Pods of an earlier submission may still be on their way out.
    leaving = {pod.metadata.name for pod in kube.pods() if pod.metadata.deletion_timestamp}
    follow_logs(kube, f"{ROLE}=task,{UID}={first['metadata']['uid']}", tell, leaving)
    if last["phase"] == "Failed":
        _say(f"{kube.name} has failed: {last['message']}\n{own_error(last)}")
    return int(last["phase"] == "Failed")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _load(file: Path) -> Cluster:
    cluster = load_one_cluster(file)
    if not any(job.engine == "command" or job.kernels for job in cluster.spec.jobs.values()):
        raise BadInputError(f"{file}: no job has a `command`, so there is no source to ship; use `kubectl apply`")
    if cluster.spec.suspend:
        raise BadInputError(f"{file}: spec.suspend: nothing would run; set it to false")
    if len(read_documents(file)) > 1:
        _say(f"warning: {file}: only its Cluster is submitted; apply the other documents with kubectl")
    return cluster


def _document(cluster: Cluster, folder: Path) -> Object:
    """The manifest, in whose commands the paths of shipped files are relative to the folder."""

    def moved(word: str) -> str:
        with contextlib.suppress(OSError, ValueError):
            # One that exists from the folder is meant so. Any other may be one from here.
            if Path(word).is_file() and (Path(word).is_absolute() or not (folder / word).exists()):
                return f"./{(Path(word).parent.resolve() / Path(word).name).relative_to(folder)}"
        return word

    document = cluster.to_json()
    for job in document["spec"]["jobs"].values():
        if "command" in job:
            job["command"] = [moved(word) for word in job["command"]]
    return document


def _connect(name: str, namespace: str | None, context: str | None) -> Kube:
    try:
        kube = Kube(name, namespace, context)
        kube.call(kube.custom.list_namespaced_custom_object, GROUP, VERSION, kube.namespace, PLURAL, limit=1)
    except Error as error:
        if "not found" in str(error).lower() or "could not find" in str(error):
            raise Error(f"this Kubernetes cluster lacks the eagerfleet chart. {NO_CHART}") from None
        if "cannot reach" in str(error):
            raise Error(f"{error}\n{NO_CLUSTER} `eagerfleet run FILE` needs none.") from None
        raise
    return kube


def _apply(kube: Kube, document: Object, packed: bytes) -> None:
    """The Secret cannot be changed, so a pod that starts later gets the same files as the first."""
    prefix = f"{kube.name}-source-{hashlib.sha256(packed).hexdigest()[:10]}"
    old = _running(kube, document)
    if old and old["spec"].get("source", "").startswith(prefix):
        document["spec"]["source"] = old["spec"]["source"]
        _replace(kube, document)
        return
    name = document["spec"]["source"] = f"{prefix}-{secrets.token_hex(2)}"
    secret = {"metadata": {"name": name}, "immutable": True, "data": {SOURCE_KEY: base64.b64encode(packed).decode()}}
    kube.call(kube.core.create_namespaced_secret, kube.namespace, secret)
    try:
        stored = _swap(kube, old, document) if old else _custom(kube, "create", document)
    except BaseException:
        kube.call(kube.core.delete_namespaced_secret, name, kube.namespace)
        raise
    kube.name = stored["metadata"]["name"]
    owners = {"metadata": {"ownerReferences": [Owner.of(stored).reference]}}
    kube.call(kube.core.patch_namespaced_secret, name, kube.namespace, owners)
    if old and (former := old["spec"].get("source", "")).startswith(f"{kube.name}-source-"):
        with contextlib.suppress(Error):
            kube.call(kube.core.delete_namespaced_secret, former, kube.namespace)


def _running(kube: Kube, document: Object) -> Object | None:
    """The Cluster of that name, unless there is none, or one that has ended and so makes way."""
    selector = f"metadata.name={kube.name}"
    found = _custom(kube, "list", field_selector=selector)["items"] if "name" in document["metadata"] else []
    if found and (phase := found[0].get("status", {}).get("phase")) in ("Succeeded", "Failed"):
        _say(f"{kube.name} has {phase.lower()} before, and is replaced.")
        _custom(kube, "delete", kube.name)
        return None
    return found[0] if found else None


def _swap(kube: Kube, old: Object, document: Object) -> Object:
    """A roll would run both versions side by side, so all tasks stop first."""
    _replace(kube, document, dry_run="All")
    _say(f"{kube.name} runs other files, so its tasks are stopped and started again.")
    spec = check_spec(old["spec"])
    seconds = STOP_SECONDS + 2 * max(launch_of(spec, job).grace_seconds for job in spec.jobs)
    _custom(kube, "patch", kube.name, {"spec": {"suspend": True}})
    stuck = f"{kube.name} has not stopped. It stays suspended until you submit it again"
    _await(kube, lambda now: _is_observed(now) and now["status"]["phase"] == "Suspended", seconds, stuck)
    return _replace(kube, document)


def _replace(kube: Kube, document: Object, **options: str) -> Object:
    """By a patch, which the operator's writes of status cannot get in the way of."""
    stored, fields = kube.cluster()["metadata"], {"/spec": document["spec"]}
    for kind in ("labels", "annotations"):
        fields[f"/metadata/{kind}"] = stored.get(kind, {}) | (document["metadata"].get(kind) or {})
    steps = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
    return _custom(kube, "patch", kube.name, steps, _content_type="application/json-patch+json", **options)


def _custom(kube: Kube, verb: str, *arguments: Any, **options: Any) -> Object:
    method = getattr(kube.custom, f"{verb}_namespaced_custom_object")
    return dict(kube.call(method, GROUP, VERSION, kube.namespace, PLURAL, *arguments, **options))


def _is_observed(resource: Object) -> bool:
    return bool(resource.get("status", {}).get("observedGeneration") == resource["metadata"]["generation"])


def _await(kube: Kube, condition: Callable[[Object], bool], seconds: float, otherwise: str) -> Object:
    deadline = Deadline(seconds)
    while not condition(resource := kube.cluster()):
        if deadline.has_passed:
            raise Error(otherwise)
        time.sleep(POLL_SECONDS)
    return resource
