"""ServerDefs and TF_CONFIG, each a pure function of the membership."""

import json
from collections.abc import Mapping
from typing import Any

from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.tf_server_pb2 import ServerDef

Addresses = Mapping[Task, str]

# The jobs whose task 0 leads, in order of precedence.
LEADERS = ("chief", "master", "worker")


def direct_addresses(membership: Membership) -> dict[Task, str]:
    """The address of each slot that has ever had a task, without any forwarding by an agent."""
    return {task: slot.address for task, slot in membership.slots.items() if slot.address}


def server_def(addresses: Addresses, task: Task) -> ServerDef:
    """The ServerDef with which `task` joins a cluster of these tasks."""
    result = ServerDef(job_name=task.job, task_index=task.number, protocol="grpc")
    jobs = {name: result.cluster.job.add(name=name) for name in sorted({each.job for each in addresses})}
    for each in sorted(addresses):
        jobs[each.job].tasks[each.number] = addresses[each]
    return result


def multi_client_server_def(addresses: Addresses, task: Task) -> ServerDef:
    """A ServerDef for a cluster in which each task runs its own client, and one of them leads."""
    result = server_def(addresses, task)
    jobs = {each.job for each in addresses}
    leader = Task(next((job for job in LEADERS if job in jobs), min(jobs)), 0).tf_name
    experimental = result.default_session_config.experimental
    experimental.collective_group_leader = leader
    experimental.coordination_config.service_type = "standalone"
    experimental.coordination_config.service_leader = leader
    return result


def single_host_server_def(addresses: Addresses, task: Task, client: Task, client_address: str) -> ServerDef:
    """A ServerDef for `client`, in which `task` is the only server. The task keeps its index."""
    return server_def({task: addresses[task], client: client_address}, client)


def with_task_replaced(original: ServerDef, task: Task, address: str) -> ServerDef:
    """A copy of a ServerDef with another address for one task. Raises ValueError if it lacks the task."""
    result = ServerDef()
    result.CopyFrom(original)
    job = next((job for job in result.cluster.job if job.name == task.job and task.number in job.tasks), None)
    if job is None:
        raise ValueError(f"{task} is not in the cluster")
    job.tasks[task.number] = address
    return result


def tf_config(membership: Membership, task: Task, *, is_stable: bool) -> str:
    """A task's TF_CONFIG variable. With `is_stable` it lists the loopback ports that its agent forwards."""

    def address(each: Task) -> str:
        slot = membership.slots[each]
        return f"127.0.0.1:{slot.stable_port}" if is_stable else slot.address

    cluster = {
        name: [address(each) for each in tasks]
        for name, job in sorted(membership.jobs.items())
        if (tasks := [each for each in membership.tasks(name) if each == task or not membership.slots[each].is_leaving])
        and (name == task.job or not job.is_unlisted)
    }
    config: dict[str, Any] = {
        "cluster": cluster,
        "task": {"type": task.job, "index": task.number},
        "environment": "cloud",
    }
    return json.dumps(config, separators=(",", ":"))
