"""The containers that we add to a task's pod. An init container of the template with the same name adjusts each."""

import copy
from typing import Any

Object = dict[str, Any]

AGENT_CONTAINER, INJECTOR, UNPACKER = NAMES = ("eagerfleet-agent", "eagerfleet-inject", "eagerfleet-source")
USER = 65532
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def add_container(pod: Object, name: str, image: str, command: list[str], resources: Object) -> Object:
    """Adds an init container after the user's own, and returns it."""
    security = copy.deepcopy(RESTRICTED) | {"readOnlyRootFilesystem": True}
    if pod.get("securityContext", {}).get("runAsUser") == 0:
        security["runAsUser"] = USER
    others = pod.get("initContainers", ())
    given: Object = next((each for each in others if each.get("name") == name), {})
    container = {"imagePullPolicy": "IfNotPresent", "securityContext": security, "resources": resources} | given
    container |= {"name": name, "image": image, "command": command}
    pod["initContainers"] = [*(each for each in others if each is not given), container]
    return container


def finish_init_containers(pod: Object) -> None:
    """Drops the adjustments to containers that this pod does not need, and has the others' last output kept."""
    if "initContainers" in pod:
        pod["initContainers"] = [
            each for each in pod["initContainers"] if each.get("name") not in NAMES or "command" in each
        ]
        for each in pod["initContainers"]:
            if each.get("name") != AGENT_CONTAINER:
                each.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")


def small_resources(memory_limit: str) -> Object:
    """For a coordinator or a sidecar. A quota can ask for all four."""
    return {"requests": {"cpu": "20m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": memory_limit}}


def resources_like(main: Object) -> Object:
    """For an init container. With the task's own, neither the pod's scheduling nor its quality of service changes."""
    return {
        kind: {name: amount for name, amount in amounts.items() if name in ("cpu", "memory")}
        for kind, amounts in main.get("resources", {}).items()
        if kind in ("requests", "limits") and isinstance(amounts, dict)
    }
