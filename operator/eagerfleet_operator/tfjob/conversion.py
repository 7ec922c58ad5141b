"""One Kubeflow job in, and one valid Cluster out, with a warning for all that will differ."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import API_VERSION, MAX_NAME_LENGTH
from eagerfleet_operator.spec.validation import METADATA_FIELDS, check_cluster
from eagerfleet_operator.tfjob.fields import Fields, Findings
from eagerfleet_operator.tfjob.policies import Jobs, convert_policies, convert_run_policy, size
from eagerfleet_operator.tfjob.pytorch import convert_pytorch
from eagerfleet_operator.tfjob.replicas import KNOWN_TYPES, convert_replicas
from eagerfleet_proto.control.ports import MAX_STABLE_SLOTS

_CURRENT = "kubeflow.org/v1"
_VERSIONS = [_CURRENT, *(f"{_CURRENT}{suffix}" for suffix in ("beta2", "beta1", "alpha2", "alpha1"))]
_VERSIONS += ["tensorflow.org/v1alpha1"]
_DNS_LABEL = "[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_KINDS = {"tfjob": "TFJob", "pytorchjob": "PyTorchJob"}
_QUEUE = "kueue.x-k8s.io/queue-name"
_QUEUES = ("kueue.x-k8s.io/", "scheduling.x-k8s.io/")
_HONOURED = (_QUEUE, "kueue.x-k8s.io/priority-class", "kueue.x-k8s.io/max-exec-time-seconds")


@dataclass(frozen=True)
class Conversion:
    """The Cluster for a Kubeflow job, and what will behave differently."""

    cluster: dict[str, Any]
    warnings: list[str]


def kind_of(document: Any) -> str | None:
    """TFJob or PyTorchJob, or None for any other document of a manifest."""
    return _KINDS.get(str(document.get("kind")).lower()) if isinstance(document, dict) else None


def convert_job(document: dict[str, Any], *, adds_restarts: bool = False) -> Conversion:
    """Converts one. Raises BadInputError if it is invalid, or if no Cluster can stand for it."""
    findings = Findings(kind_of(document) or "TFJob")
    tfjob = Fields({key: value for key, value in document.items() if key != "kind"}, "", findings)
    if not document.get("apiVersion"):
        tfjob.refuse("apiVersion", "is required")
    version = tfjob.one_of("apiVersion", _VERSIONS)
    metadata = _metadata(tfjob.inner("metadata"))
    spec = tfjob.inner("spec")
    jobs = convert_replicas(spec, adds_restarts=adds_restarts)
    _stop_at_faults(findings)
    if findings.kind == "PyTorchJob":
        policies = convert_pytorch(spec, jobs) | convert_run_policy(spec, jobs)
    else:
        policies = convert_policies(spec, jobs) | _addressing(spec, jobs)
        _tf_config(spec, jobs, lists_evaluator=version == _CURRENT)
    _stop_at_faults(findings)
    if _QUEUE in metadata.get("labels", {}) and policies.pop("suspend", None):
        spec.warn("runPolicy.suspend", "dropped: Kueue holds a Cluster back without it, and would never lift it")
    _warn_of_host_names(spec, jobs, document["metadata"].get("name"))
    tfjob.drop("status", "the Cluster starts afresh")
    for fields in findings.opened:
        fields.warn_of_the_rest()
    cluster = {"apiVersion": API_VERSION, "kind": "Cluster", "metadata": metadata, "spec": policies | {"jobs": jobs}}
    try:
        check_cluster(cluster)
    except BadInputError as error:
        raise BadInputError(*(f"as a Cluster, {fault}" for fault in error.faults)) from None
    return Conversion(cluster, findings.warnings)


def _stop_at_faults(findings: Findings) -> None:
    if findings.faults:
        raise BadInputError(*findings.faults)


def _metadata(fields: Fields) -> dict[str, Any]:
    kept: dict[str, Any] = {"name": _name(fields)} if "name" in fields or "generateName" not in fields else {}
    kept |= {key: fields.take(key, str) for key in ("generateName", "namespace")}
    for key in ("labels", "annotations"):
        kept[key] = values = dict(fields.take(key, dict) or {})
        if values.pop(_LAST_APPLIED, None):
            fields.warn(key, f"{_LAST_APPLIED} is dropped: it describes the {fields.kind}")
        for name in values:
            if name.startswith(_QUEUES) and name != _QUEUE and not (key == "labels" and name in _HONOURED):
                fields.warn(key, f"{name} is kept, but has no effect on a Cluster")
    # Kueue once read the queue from an annotation.
    if _QUEUE in kept["annotations"]:
        kept["labels"].setdefault(_QUEUE, kept["annotations"].pop(_QUEUE))
    for key in METADATA_FIELDS:
        fields.drop(key, f"it belongs to the {fields.kind} object")
    return {key: value for key, value in kept.items() if value}


def _name(fields: Fields) -> str | None:
    name = fields.take("name", str, required=True)
    if name is not None and not re.fullmatch(_DNS_LABEL, name):
        fields.refuse("name", "must be at most 63 lower-case letters, digits or hyphens, and start with a letter")
    elif name is not None and len(name) > MAX_NAME_LENGTH:
        # The digest keeps long names that start alike apart.
        name = f"{name[: MAX_NAME_LENGTH - 7]}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
        fields.warn("name", f"shortened to {name}: a Cluster's name has at most {MAX_NAME_LENGTH} characters")
    return name


def _addressing(spec: Fields, jobs: Jobs) -> dict[str, str]:
    if size(jobs, *jobs) <= MAX_STABLE_SLOTS:
        return {}
    spec.warn("", f"with more than {MAX_STABLE_SLOTS} tasks, addresses are direct and all tasks restart together")
    return {"addressing": "Direct", "restartScope": "Cluster"}


def _tf_config(spec: Fields, jobs: Jobs, *, lists_evaluator: bool) -> None:
    if size(jobs, *KNOWN_TYPES) == 1:
        spec.warn("", "TF_CONFIG is set even for a single task, where a TFJob leaves it out")
    if "evaluator" in jobs and lists_evaluator:
        jobs["evaluator"] = {"inTfConfig": True} | jobs["evaluator"]
        spec.warn("", "TF_CONFIG lists the evaluator, as for a TFJob; if tasks wait for it, remove its `inTfConfig`")


def _warn_of_host_names(spec: Fields, jobs: Jobs, name: str | None) -> None:
    types = "|".join(re.escape(job.replace("_", "-")) for job in jobs)
    for host in sorted(set(re.findall(rf"\b{name}-(?:{types})-\d+", json.dumps(jobs)))) if name else ():
        spec.warn("", f"the host name {host} will not resolve: tasks have no Services, so take it from their variables")
