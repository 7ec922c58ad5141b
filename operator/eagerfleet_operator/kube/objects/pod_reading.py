"""What a pod's status means to the planner. Pure."""

from datetime import datetime
from typing import Any

from eagerfleet_operator.control.members import ending_of
from eagerfleet_operator.kube.objects.own_containers import AGENT_CONTAINER
from eagerfleet_operator.kube.objects.owner import INDEX, ROLE
from eagerfleet_operator.kube.objects.pod_building import ENTRYPOINT, MAIN_CONTAINER
from eagerfleet_operator.kube.objects.secret_sources import secret_sources
from eagerfleet_operator.state.observed import Pod
from eagerfleet_operator.state.reasons import CUT_OFF, Cause, Reason
from eagerfleet_proto import rpc
from eagerfleet_proto.control import ports, variables
from eagerfleet_proto.stubs.control_pb2 import Exit
from eagerfleet_runtime.processes import describe_exit

Object = dict[str, Any]

MAX_LAST_LINES = 1024
WITHHELD = "its output may hold a secret, so see its log"
DELETED = Cause(Reason.DELETED, "its pod was deleted")
IMAGE_TROUBLES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
CONFIG_TROUBLES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError", "CrashLoopBackOff")


def read_pod(pod: Object) -> Pod:
    """What the planner needs to know of a pod."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    annotations = metadata.get("annotations") or {}
    name = annotations.get(MAIN_CONTAINER, spec["containers"][0]["name"])
    containers = {
        each["name"]: each for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    }
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    is_entrypoint = ENTRYPOINT in annotations
    running = containers.get(AGENT_CONTAINER if is_entrypoint else name, {}).get("state", {}).get("running")
    ended = containers.get(name, {}).get("state", {}).get("terminated")
    if ended and _may_reveal_secrets(spec, name, ended):
        ended = ended | {"message": WITHHELD}
    if ended and _has_probably_run_out(pod, name, ended):
        ended = ended | {"reason": "OOMKilled", "isGuess": True}
    eviction = _eviction(metadata, status, conditions) or _cut_off(containers.get(AGENT_CONTAINER, {}))
    index = (metadata.get("labels") or {}).get(INDEX, "")
    is_over = status.get("phase") in ("Succeeded", "Failed")
    has_program_ended = is_entrypoint and ended and ended.get("reason") != "ContainerStatusUnknown"
    return Pod(
        node=spec.get("nodeName", ""),
        address=rpc.join_address(status["podIP"], ports.COORDINATOR) if running and status.get("podIP") else "",
        running_since=_time(running["startedAt"]) if running else None,
        unclaimed_since=_unclaimed_since(pod, conditions),
        obstacle=_obstacle(conditions, containers),
        eviction=eviction,
        grace_seconds=metadata.get("deletionGracePeriodSeconds"),
        ending=(eviction or _ending(spec, status, ended, containers)) if ended or is_over else None,
        program_exit=_program_exit(ended) if has_program_ended else None,
        index=int(index) if index.isdecimal() else None,
        is_stopped=is_over or spec.get("activeDeadlineSeconds") == 1,
        is_node_unready=_is_node_unready(conditions),
    )


def _may_reveal_secrets(spec: Object, name: str, ended: Object) -> bool:
    """Whether the container's last words are raw output, which no agent has masked, and it had Secrets to print."""
    message = ended.get("message", "")
    if not message or message.startswith(variables.LAST_WORDS_PREFIX) or ended.get("reason") == "StartError":
        return False
    return bool(secret_sources(spec, _container(spec, name)).ByteSize())


def _container(spec: Object, name: str) -> Object:
    return next((each for each in (*spec["containers"], *spec.get("initContainers", ())) if each["name"] == name), {})


def _has_probably_run_out(pod: Object, name: str, ended: Object) -> bool:
    """On cgroup v2 a memory limit kills the whole container, and some runtimes then report only SIGKILL."""
    spec, role = pod["spec"], (pod["metadata"].get("labels") or {}).get(ROLE)
    has_limit = "memory" in _container(spec, name).get("resources", {}).get("limits", {})
    is_killed = (ended.get("exitCode"), ended.get("reason")) == (137, "Error") and "activeDeadlineSeconds" not in spec
    return has_limit and is_killed and role != "coordinator"


def _cut_off(sidecar: Object) -> Cause | None:
    """Whether the sidecar had the kubelet end the program, whose exit is then neither a failure nor a success."""
    words = [sidecar.get(state, {}).get("terminated", {}).get("message") for state in ("state", "lastState")]
    return CUT_OFF if variables.CUT_OFF_WORDS in words else None


def _is_node_unready(conditions: Object) -> bool:
    """The node controller marks the pods of a lost node as not ready, and changes no other condition."""
    are_containers_ready = conditions.get("ContainersReady", {}).get("status") == "True"
    ready = conditions.get("Ready", {})
    return bool(
        are_containers_ready and ready.get("status") == "False" and ready.get("reason") != "ReadinessGatesNotReady"
    )


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _unclaimed_since(pod: Object, conditions: Object) -> float | None:
    if not pod["spec"].get("nodeName") or pod.get("status", {}).get("startTime"):
        return None
    return _time(conditions.get("PodScheduled", {}).get("lastTransitionTime") or pod["metadata"]["creationTimestamp"])


def _eviction(metadata: Object, status: Object, conditions: Object) -> Cause | None:
    disruption = conditions.get("DisruptionTarget", {})
    if disruption.get("status") == "True":
        return Cause(Reason.EVICTED, f"its pod was evicted: {disruption.get('message') or disruption.get('reason')}")
    # The kubelet's own doing: pressure, shutdown, preemption, or a refusal to admit it.
    if status.get("phase") == "Failed" and status.get("reason"):
        reason = Reason.EVICTED if status.get("containerStatuses") and status.get("podIP") else Reason.REJECTED
        return Cause(reason, f"its node ended it: {status['reason']}: {status.get('message', '')}")
    return DELETED if "deletionTimestamp" in metadata else None


def _failed_init(spec: Object, containers: Object) -> Cause | None:
    for name, container in containers.items():
        ended = container.get("state", {}).get("terminated", {})
        if ended.get("exitCode") and name != AGENT_CONTAINER:
            words = WITHHELD if _may_reveal_secrets(spec, name, ended) else ended.get("message", "")
            lines, how = words.strip()[-MAX_LAST_LINES:], describe_exit(ended["exitCode"])
            last = f": {lines.splitlines()[-1]}" if lines else ""
            return Cause(Reason.INIT_FAILED, f"its init container {name} {how}{last}", lines)
    return None


def _out_of_memory(ended: Object) -> str:
    return "was killed, most likely by its memory limit" if "isGuess" in ended else "ran out of memory"


def _ending(spec: Object, status: Object, ended: Object | None, containers: Object) -> Cause:
    if not ended:
        return _failed_init(spec, containers) or Cause(Reason.KILLED, f"its pod is {status['phase']}")
    if ended.get("reason") == "OOMKilled":
        return Cause(Reason.OOM_KILLED, f"its container {_out_of_memory(ended)}")
    if ended.get("reason") == "StartError":
        return Cause(Reason.CANNOT_START, f"its container cannot start: {ended.get('message', '')[:MAX_LAST_LINES]}")
    return ending_of(ended["exitCode"], ended.get("message", "")[-2 * MAX_LAST_LINES :])


def _program_exit(ended: Object) -> Exit:
    code, is_oom = ended["exitCode"], ended.get("reason") == "OOMKilled"
    return Exit(
        number=1,
        code=code,
        kind=Exit.OUT_OF_MEMORY if is_oom else Exit.SIGNALLED if code > 128 else Exit.EXITED,
        message=f"its command {_out_of_memory(ended) if is_oom else describe_exit(code)}",
        last_lines=ended.get("message", "").strip()[-MAX_LAST_LINES:],
        time=_time(ended["finishedAt"]) if ended.get("finishedAt") else 0,
    )


def _obstacle(conditions: Object, containers: Object) -> Cause | None:
    scheduled = conditions.get("PodScheduled", {})
    if scheduled.get("status") == "False":
        return Cause(Reason.UNSCHEDULABLE, scheduled.get("message") or scheduled.get("reason", ""))
    for container in containers.values():
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in IMAGE_TROUBLES:
            return Cause(
                Reason.IMAGE_PULL, f"cannot pull {container['image']}: {waiting.get('message', waiting['reason'])}"
            )
        if waiting.get("reason") in CONFIG_TROUBLES:
            return Cause(
                Reason.CONTAINER_CONFIG, f"container {container['name']}: {waiting.get('message', waiting['reason'])}"
            )
    return None
