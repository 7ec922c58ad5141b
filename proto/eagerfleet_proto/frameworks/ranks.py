"""Numbers the processes of all commands, for frameworks that know ranks and no jobs."""

from dataclasses import dataclass

from eagerfleet_proto.control.membership import Membership, Task

FIRST_JOBS = ("chief", "master", "worker")


@dataclass(frozen=True)
class Rank:
    """One process's place among all, and among those of its task."""

    number: int
    count: int
    local_number: int
    local_count: int
    task_number: int
    task_count: int
    # Where rank 0 listens.
    host: str
    port: str
    restarts: int
    run_id: str


def ranks_of(membership: Membership, task: Task, *, is_stable: bool) -> list[Rank]:
    """Those of the task's processes. A job that others do not list is a world of its own."""
    own = membership.jobs[task.job]
    listed = [job for job in membership.jobs.values() if job.engine == "command" and not job.is_unlisted]
    names = {task.job} if own.is_unlisted else {task.job, *(job.name for job in listed)}
    order = [*(name for name in FIRST_JOBS if name in names), *sorted(names.difference(FIRST_JOBS))]
    tasks = [each for name in order for each in membership.tasks(name) if not membership.slots[each].is_leaving]
    sizes, position = [1 + membership.jobs[each.job].more_processes for each in tasks], tasks.index(task)
    leader = membership.slots[tasks[0]]
    host, _, port = (f"127.0.0.1:{leader.stable_port}" if is_stable else leader.address).rpartition(":")
    return [
        Rank(
            number=sum(sizes[:position]) + number,
            count=sum(sizes),
            local_number=number,
            local_count=sizes[position],
            task_number=position,
            task_count=len(tasks),
            host=host.strip("[]"),
            port=port,
            restarts=max(membership.slots[task].attempt - 1, 0),
            run_id=membership.uid,
        )
        for number in range(sizes[position])
    ]


def common_variables(rank: Rank) -> dict[str, object]:
    """Those that most launchers set, and most scripts read."""
    return {
        "MASTER_ADDR": rank.host,
        "MASTER_PORT": rank.port,
        "RANK": rank.number,
        "WORLD_SIZE": rank.count,
        "LOCAL_RANK": rank.local_number,
        "LOCAL_WORLD_SIZE": rank.local_count,
    }
