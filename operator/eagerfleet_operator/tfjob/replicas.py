"""Turns each replica type into a job."""

import copy
import re
from typing import Any, NamedTuple

from eagerfleet_operator.tfjob.fields import Fields

KNOWN_TYPES = ("chief", "master", "worker", "ps", "evaluator")


class _Dialect(NamedTuple):
    replicas: str
    types: tuple[str, ...]
    container: str
    port_name: str
    port: int
    # The variable that tells a program where to listen.
    variable: str


_DIALECTS = {
    "TFJob": _Dialect("tfReplicaSpecs", KNOWN_TYPES, "tensorflow", "tfjob-port", 2222, "TF_CONFIG"),
    "PyTorchJob": _Dialect(
        "pytorchReplicaSpecs", ("master", "worker"), "pytorch", "pytorchjob-port", 23456, "MASTER_PORT"
    ),
}
# Under `restartPolicy: ExitCode`, only deaths by a signal are retried.
_PERMANENT_EXIT_CODES = range(1, 128)


def convert_replicas(spec: Fields, *, adds_restarts: bool) -> dict[str, dict[str, Any]]:
    """The Cluster's jobs, by name. With `adds_restarts`, tasks restart even where the TFJob says Never."""
    dialect = _DIALECTS[spec.kind]
    if "replicaSpecs" in spec and dialect.replicas not in spec:
        field, image = "replicaSpecs", spec.take("tfImage", str)
        types = [(each.take("tfReplicaType", str) or "MASTER", each) for each in spec.items(field)]
    else:
        field, image = dialect.replicas, None
        by_type = spec.inner(field)
        types = [(name, by_type.inner(name, required=True)) for name in by_type.untaken()]
    if not types:
        spec.refuse(field, "is required, with at least one replica type")
    jobs: dict[str, dict[str, Any]] = {}
    for written, replica in types:
        name = written.lower().replace("-", "_")
        if name in jobs:
            replica.refuse("", f"the type {name} is given twice")
        if name not in dialect.types:
            replica.warn(
                "", f"no type of a {spec.kind}'s; it becomes the job {name!r}, which success does not wait for"
            )
        jobs[name] = _job(replica, image, adds_restarts)
    if {"chief", "master"} <= jobs.keys():
        spec.refuse(field, "a TFJob has a Chief or a Master, not both")
    return jobs


def _job(replica: Fields, default_image: str | None, adds_restarts: bool) -> dict[str, Any]:
    replicas = replica.count("replicas")
    job: dict[str, Any] = {"replicas": 1 if replicas is None else replicas, "engine": "command"}
    template = copy.deepcopy(replica.take("template", dict, required=True))
    restarts = _restarts(replica, adds_restarts)
    replica.drop("tfPort", "TF_CONFIG names the port to listen on")
    if template is not None and (container := _container(replica, template, default_image)):
        job |= _command(replica, container)
        _warn_of_template(replica, template["spec"], container)
    return job | restarts | {"template": template}


def _restarts(replica: Fields, adds_restarts: bool) -> dict[str, Any]:
    policy = replica.one_of("restartPolicy", ["Never", "OnFailure", "Always", "ExitCode"])
    if policy in (None, "Never") and not adds_restarts:
        replica.warn(
            "restartPolicy",
            f"Never{'' if policy else ', the default,'} is kept: a program that fails ends the Cluster, "
            "while a lost pod is replaced. To restart it, convert with --restart-on-failure",
        )
        return {"restartPolicy": "Never"}
    if policy == "Always":
        replica.warn("restartPolicy", "acts as OnFailure: a task that exits 0 has finished, and never runs again")
    return {"finalExitCodes": list(_PERMANENT_EXIT_CODES)} if policy == "ExitCode" else {}


def _mappings(value: Any) -> list[dict[str, Any]]:
    """A template of another shape is refused later, by the Cluster's own validation."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _container(replica: Fields, template: dict[str, Any], default_image: str | None) -> dict[str, Any] | None:
    pod = template.get("spec")
    containers = _mappings(pod.get("containers")) if isinstance(pod, dict) else []
    name = _DIALECTS[replica.kind].container
    own = next((container for container in containers if container.get("name") == name), None)
    if own is not None and name != "tensorflow":
        # A Cluster's task runs in the container of that name, or else in the first.
        template["spec"]["containers"].sort(key=lambda each: each is not own)
    if own is None:
        replica.refuse("template.spec.containers", f"needs a container named {name}")
    elif default_image and not own.get("image"):
        own["image"] = default_image
    for number, container in enumerate(containers):
        if not container.get("image") or not isinstance(container["image"], str):
            replica.refuse(f"template.spec.containers[{number}].image", "is required, as text")
    return own


def _command(replica: Fields, container: dict[str, Any]) -> dict[str, Any]:
    """Moves the command out of the container, unless Kubernetes has a part in making it."""
    command, args = container.get("command"), container.get("args") or []
    if not command:
        replica.warn(
            "template",
            "with no command, the image's entrypoint runs: the job can have no spares, and each restart is a new pod. "
            "For quick restarts, give the job a `command`",
        )
        return {}
    if not isinstance(command, list) or not isinstance(args, list):
        return {}
    # Kubernetes expands $(NAME) and reduces $$ to $, while a job's command is taken literally.
    if not all(isinstance(word, str) and not re.search(r"\$[($]", word) for word in command + args):
        return {}
    del container["command"]
    container.pop("args", None)
    return {"command": command + args}


def _warn_of_template(replica: Fields, pod: dict[str, Any], container: dict[str, Any]) -> None:
    if pod.get("restartPolicy"):
        replica.warn("template.spec.restartPolicy", "has no effect: the operator decides on restarts")
    dialect = _DIALECTS[replica.kind]
    if any(variable.get("name") == dialect.variable for variable in _mappings(container.get("env"))):
        replica.warn("template", f"its {dialect.variable} is replaced by the Cluster's")
    for port in _mappings(container.get("ports")):
        number = port.get("containerPort")
        if port.get("name") != dialect.port_name:
            replica.warn("template", f"no Service exposes port {number}; create one if it is needed")
        elif number != dialect.port:
            replica.warn(
                "template", f"{dialect.port_name} {number} is not used: {dialect.variable} names the port to listen on"
            )
