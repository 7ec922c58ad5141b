"""Builds a member's pod from the user's template. Pure."""

import copy
import math
from dataclasses import replace
from typing import Any

from eagerfleet_operator.control.members import agent_config, encode_config
from eagerfleet_operator.kube.objects import neighbours, own_containers
from eagerfleet_operator.kube.objects.own_containers import (
    AGENT_CONTAINER,
    RESTRICTED,
    add_container,
    resources_like,
    small_resources,
)
from eagerfleet_operator.kube.objects.owner import INDEX, JOB, QUEUE, ROLE, Owner, job_label
from eagerfleet_operator.kube.objects.probes import take_probes
from eagerfleet_operator.kube.objects.secret_sources import secret_sources
from eagerfleet_operator.spec.model import GROUP, SOURCE_KEY, Gang
from eagerfleet_operator.state.launch import COORDINATOR, Launch
from eagerfleet_operator.state.members import Member
from eagerfleet_operator.state.record import Record
from eagerfleet_operator.state.view import membership_of
from eagerfleet_proto.control import ports, variables
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.frameworks import variables_of
from eagerfleet_runtime import logs

Object = dict[str, Any]

MAIN_CONTAINER = "kubectl.kubernetes.io/default-container"
ENTRYPOINT = f"{GROUP}/entrypoint"
# Where our image keeps the self-contained agent, and where it is copied to in another. See worker_image/bundle.py.
BUNDLE, INJECTED = "/opt/eagerfleet-bundle", "/.eagerfleet"
INJECTED_PYTHON = [f"{INJECTED}/lib/ld.so", "--library-path", f"{INJECTED}/lib", f"{INJECTED}/python", "-X", "utf8"]
SCRATCH = "/.eagerfleet-scratch"
PACKED_SOURCE, WORKSPACE = "/.eagerfleet-source", "/workspace"
AGENT = ["-P", "-m", "eagerfleet_worker.agent"]
SERVICE_ACCOUNT_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
TERMINATION_LOG = "/dev/termination-log"
METRICS_PORT = {"name": "ef-metrics", "containerPort": ports.METRICS}


def role_labels(job: str, index: int | None) -> dict[str, str | None]:
    """The labels that say what a pod does. None marks a label to remove."""
    if job == COORDINATOR:
        return {ROLE: "coordinator"}
    return {
        ROLE: "spare" if index is None else "task",
        JOB: job_label(job),
        INDEX: None if index is None else str(index),
    }


def role_annotations(owner: Owner, record: Record, member: Member, index: int | None) -> dict[str, str]:
    """What the member's pod tells other controllers in the slot `index`, or as a spare. The user's own marks win."""
    ours = neighbours.default_annotations(is_coordinator=member.is_coordinator, has_slot=index is not None)
    metadata = _without_nulls((record.launches[member.launch].template or {}).get("metadata") or {})
    return {**ours, **owner.annotations, **metadata.get("annotations", {})}


def build_pod(owner: Owner, record: Record, member: Member, index: int | None) -> Object:
    """The member's pod, from its own launch. It has the labels of the slot `index`, or of a spare."""
    spec, launch = record.spec, record.launches[member.launch]
    template: Object = _without_nulls(launch.template or {})
    pod, metadata = template.setdefault("spec", {}), template.get("metadata", {})
    containers = pod["containers"] = pod.get("containers") or [{}]
    main = next((each for each in containers if each.get("name") == "tensorflow"), containers[0])
    main.setdefault("name", "coordinator" if member.is_coordinator else "task")
    main["image"] = launch.image or main.get("image") or record.default_image
    if main["image"] == record.default_image:
        main.setdefault("imagePullPolicy", "IfNotPresent")
        if pod.get("securityContext", {}).get("runAsUser") != 0:
            main.setdefault("securityContext", copy.deepcopy(RESTRICTED))
    pod["restartPolicy"] = "Never"
    if "serviceAccountName" not in pod and "serviceAccount" not in pod:
        pod.setdefault("automountServiceAccountToken", False)
    if launch.grace_period:
        pod["terminationGracePeriodSeconds"] = math.ceil(launch.grace_seconds)
    if pod.get("hostNetwork"):
        # Or it would ask the node's resolver, which does not know the coordinator's Service.
        pod.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    _keep_off(pod, member.avoids)

    ours = owner.metadata(member.name)
    role = {key: value for key, value in role_labels(member.job, index).items() if value}
    labels = neighbours.default_labels(is_coordinator=member.is_coordinator)
    labels |= owner.labels | metadata.get("labels", {}) | ours["labels"] | role
    if record.is_queued:
        # Kueue would queue the pod a second time.
        labels.pop(QUEUE, None)
    annotations = role_annotations(owner, record, member, index) | {MAIN_CONTAINER: main["name"]}
    if member.is_coordinator:
        _add_coordinator(main, owner)
    else:
        _add_task(pod, main, owner, record, member, launch)
        if launch.runs_entrypoint:
            annotations[ENTRYPOINT] = "true"
        if index is None:
            _prefer_other_nodes(pod, owner.selector("task") | {JOB: job_label(member.job)})
        if spec.gang:
            _join_gang(pod, labels, annotations, spec.gang, owner.name)
    own_containers.finish_init_containers(pod)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": ours | {"labels": labels, "annotations": annotations},
        "spec": pod,
    }


def sample_pod(owner: Owner, record: Record, job: str, launch: Launch) -> Object:
    """What a task of the job, or the coordinator, would get. It is not meant to run."""
    member = Member(f"{owner.name}-{record.salt}-trial", job, launch.digest, created_at=0)
    return build_pod(owner, replace(record, launches={launch.digest: launch}, members=(), slots=()), member, 0)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _literal(text: str) -> str:
    """Keeps the kubelet from expanding $(NAME)."""
    return text.replace("$", "$$")


def _set_env(container: Object, given: Object) -> None:
    """Each value is text, or a `valueFrom`. They come first, so that the template's own entries can refer to them."""
    ours = [
        {"name": name, "value": _literal(value)} if isinstance(value, str) else {"name": name, "valueFrom": value}
        for name, value in given.items()
    ]
    container["env"] = ours + [each for each in container.get("env", []) if each.get("name") not in given]


def _common_env() -> Object:
    return {variables.HOST: {"fieldRef": {"fieldPath": "status.podIP"}}} | (
        {variables.LOG_FORMAT: "json"} if logs.is_json() else {}
    )


def _add_coordinator(main: Object, owner: Owner) -> None:
    main["command"] = ["python", "-P", "-m", "eagerfleet_worker.coordinator"]
    main["terminationMessagePolicy"] = "FallbackToLogsOnError"
    main.setdefault("resources", small_resources("1Gi"))
    main.setdefault("ports", []).extend([{"name": "grpc", "containerPort": ports.COORDINATOR}, METRICS_PORT])
    _set_env(main, _common_env() | {variables.KEY: {"secretKeyRef": {"name": f"{owner.name}-key", "key": "key"}}})


def _add_task(pod: Object, main: Object, owner: Owner, record: Record, member: Member, launch: Launch) -> None:
    if launch.resources:
        main["resources"] = copy.deepcopy(launch.resources)
    access = _common_env() | {
        variables.ADDRESS: f"{owner.name}-coordinator.{owner.namespace}.svc:{ports.COORDINATOR}",
        variables.TOKEN: {"secretKeyRef": {"name": member.name, "key": "token"}},
    }
    _set_env(main, access | (launch.env or {}))
    if launch.source:
        _unpack_source(pod, main, record.default_image, launch.source)
    config = agent_config(launch)
    config.agent_port, config.metrics_port, config.health_port = ports.AGENT, ports.METRICS, ports.HEALTH
    config.probes.extend(() if launch.runs_entrypoint else take_probes(main))
    config.open_ports.extend(_declared_ports(main))
    config.secrets.CopyFrom(secret_sources(pod, main))
    # Kubernetes mounts it only when it admits the pod.
    if pod.get("automountServiceAccountToken", True):
        config.secrets.paths.append(SERVICE_ACCOUNT_TOKEN)
    config.engine_port = 0 if launch.engine == "command" else ports.ENGINE
    if launch.runs_entrypoint:
        main.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
        if member.target_index is not None:
            task = Task(member.job, member.target_index)
            _set_env(main, variables_of(launch.framework, membership_of(record), task, is_stable=True)[0])
        agent = _sidecar(pod, record.default_image)
        _set_env(agent, access | {variables.LAST_WORDS: TERMINATION_LOG})
        # The agent cannot signal another container. Through this, the kubelet ends a program that is cut off.
        timing = {"periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 1, "terminationGracePeriodSeconds": 1}
        main.setdefault("livenessProbe", _probe("member", **timing))
    else:
        agent = main
        if main["image"] != record.default_image:
            _inject(pod, main, record.default_image, with_numpy=launch.engine == "numpy")
            config.python.extend(INJECTED_PYTHON)
        program = (
            [*map(_literal, launch.command)] if launch.command else [*main.get("command", ()), *main.get("args", ())]
        )
        main["command"], main["args"] = [*(config.python or ["python"]), *AGENT], program
        _set_env(main, {variables.LAST_WORDS: main.get("terminationMessagePath", TERMINATION_LOG)})
        if launch.progress_timeout:
            _mount_empty_dir(pod, main, "eagerfleet-scratch", SCRATCH)
            _set_env(main, {variables.SCRATCH: SCRATCH})
    identity = {"secretKeyRef": {"name": member.name, "key": "identity"}}
    _set_env(agent, {variables.AGENT_CONFIG: encode_config(config), variables.IDENTITY: identity})
    agent.setdefault("ports", []).append(METRICS_PORT)
    agent.setdefault("readinessProbe", _probe("ready", periodSeconds=2, timeoutSeconds=5, failureThreshold=1))


def _declared_ports(container: Object) -> list[int]:
    """The ports that the template publishes or probes. Those are meant for others, such as Prometheus."""
    probes = [container.get(f"{kind}Probe", {}) for kind in ("startup", "readiness", "liveness")]
    numbers = [probe.get(kind, {}).get("port") for probe in probes for kind in ("httpGet", "tcpSocket", "grpc")]
    numbers += [each.get("containerPort") for each in container.get("ports", ())]
    return sorted({number for number in numbers if isinstance(number, int) and 0 < number < 1 << 16})


def _probe(service: str, **timing: int) -> Object:
    return {"grpc": {"port": ports.HEALTH, "service": service}, **timing}


def _sidecar(pod: Object, image: str) -> Object:
    agent = add_container(pod, AGENT_CONTAINER, image, ["python", *AGENT], small_resources("256Mi"))
    agent["restartPolicy"] = "Always"
    # The entrypoint starts once this passes, which may be long after: it waits for the other tasks.
    agent["startupProbe"] = _probe("started", periodSeconds=1, failureThreshold=7 * 24 * 3600)
    return agent


def _inject(pod: Object, main: Object, image: str, *, with_numpy: bool) -> None:
    parts = [f"{BUNDLE}/{part}/." for part in (["agent", "numpy"] if with_numpy else ["agent"])]
    copier = add_container(pod, own_containers.INJECTOR, image, ["cp", "-R", *parts, INJECTED], resources_like(main))
    copier["volumeMounts"] = [_mount_empty_dir(pod, main, "eagerfleet", INJECTED)]


def _unpack_source(pod: Object, main: Object, image: str, secret: str) -> None:
    # The task may run as another user, who should be able to write there.
    command = ["sh", "-c", f"umask 0 && exec tar -xzmf {PACKED_SOURCE}/{SOURCE_KEY} --no-same-owner -C {WORKSPACE}"]
    unpacker = add_container(pod, own_containers.UNPACKER, image, command, resources_like(main))
    packed = {"name": "eagerfleet-source", "mountPath": PACKED_SOURCE}
    unpacker["volumeMounts"] = [_mount_empty_dir(pod, main, "eagerfleet-workspace", WORKSPACE), packed]
    pod["volumes"].append({"name": packed["name"], "secret": {"secretName": secret}})
    main.setdefault("workingDir", WORKSPACE)


def _mount_empty_dir(pod: Object, container: Object, name: str, path: str) -> Object:
    mount = {"name": name, "mountPath": path}
    pod.setdefault("volumes", []).append({"name": name, "emptyDir": {}})
    container.setdefault("volumeMounts", []).append(mount)
    return mount


def _keep_off(pod: Object, nodes: tuple[str, ...]) -> None:
    if not nodes:
        return
    affinity = pod.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    # Terms are alternatives, so each needs the exclusion.
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault("matchFields", []).extend(
            {"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes
        )


def _prefer_other_nodes(pod: Object, labels: dict[str, str]) -> None:
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    apart = pod.setdefault("affinity", {}).setdefault("podAntiAffinity", {})
    apart.setdefault("preferredDuringSchedulingIgnoredDuringExecution", []).append(
        {"weight": 100, "podAffinityTerm": term}
    )


def _join_gang(pod: Object, labels: dict[str, str], annotations: dict[str, str], gang: Gang, group: str) -> None:
    if gang.scheduler == "volcano":
        annotations["scheduling.k8s.io/group-name"] = group
        pod["schedulerName"] = gang.scheduler_name or "volcano"
    else:
        labels["scheduling.x-k8s.io/pod-group"] = group
        pod["schedulerName"] = gang.scheduler_name or "scheduler-plugins-scheduler"
