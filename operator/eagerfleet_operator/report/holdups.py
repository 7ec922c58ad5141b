"""Names the task that hangs or lags, from its peers' stacks and activity."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from eagerfleet_operator.state import roles, stacks
from eagerfleet_proto.control.frames import is_waiting, place_of

Task = dict[str, Any]
Samples = Mapping[str, Sequence[stacks.Frames]]

# How long a task must have shown no progress to be called hung: beside peers that wait for it, and alone.
HUNG_SECONDS, HUNG_ALONE_SECONDS, HUNG_STEPS = 5.0, 30.0, 10
SLOW_FACTOR, BUSY_CORES, IDLE_CORES = 2.0, 0.5, 0.1


def name_of(task: Task) -> str:
    """Its JOB/INDEX."""
    return f"{task['job']}/{task['index']}"


def programs(status: dict[str, Any]) -> list[Task]:
    """The running commands that make progress by themselves, unlike servers and evaluators, which wait for work."""
    jobs = {task["job"] for task in status["tasks"]}
    running = (task for task in status["tasks"] if task.get("engine") == "command" and task["state"] == "Ready")
    return [task for task in running if not roles.never_ends(task["job"], jobs) and task["job"] != roles.EVALUATOR]


def finding(tasks: list[Task], samples: Samples) -> str:
    """What holds these tasks up, as a clause. Empty if nothing seems to."""
    teams: defaultdict[str, dict[str, Task]] = defaultdict(dict)
    for task in tasks:
        teams[roles.WORKER if task["job"] in roles.CHIEFS else task["job"]][name_of(task)] = task
    findings = (each(team, samples) for team in teams.values() for each in (_awaited, _standstill, _outlier))
    return next(filter(None, findings), "")


def _is_idle(task: Task, seconds: float) -> bool:
    return bool(task.get("idleSeconds", 0) >= max(seconds, HUNG_STEPS * task.get("stepSeconds", 0)))


def _awaited(team: dict[str, Task], samples: Samples) -> str:
    if not (found := stacks.holdup({name: samples.get(name, ()) for name in team})):
        return ""
    name, place = found
    if _is_idle(team[name], HUNG_SECONDS):
        return f"{name} hangs: its peers have waited for {team[name]['idleSeconds']:.0f} s while it is at {place}"
    return f"{name} is slow: its peers wait for it while it is at {place}"


def _standstill(team: dict[str, Task], samples: Samples) -> str:
    for name, task in team.items():
        places = {place_of(each) for each in samples.get(name, ())}
        if len(places) == 1 and _is_idle(task, HUNG_ALONE_SECONDS) and task.get("cpu", 0) < IDLE_CORES:
            return (
                f"{name} may hang: it has neither printed nor worked for {task['idleSeconds']:.0f} s, at {places.pop()}"
            )
    return ""


def _outlier(team: dict[str, Task], samples: Samples) -> str:
    """Tasks that do not wait for each other differ in their steps. Those that do, in how busy they are meanwhile."""
    paces = {name: task["stepSeconds"] for name, task in team.items() if "stepSeconds" in task}
    if found := _far_above(paces):
        name, usual = found
        places = Counter(place_of(each) for each in samples.get(name, ()))
        where = f", mostly at {places.most_common(1)[0][0]}" if places else ""
        return f"{name} is slow: its steps take {paces[name]:g} s, and its peers' {usual:g} s{where}"
    are_in_calls = all((own := samples.get(name)) and all(map(is_waiting, own)) for name in team)
    loads = {name: task["cpu"] for name, task in team.items() if "cpu" in task}
    if are_in_calls and (found := _far_above(loads)) and loads[found[0]] >= BUSY_CORES and found[1] < BUSY_CORES / 2:
        return f"{found[0]} is slow: it keeps {loads[found[0]]:g} cores busy, while its peers use {found[1]:g} and wait"
    return ""


def _far_above(values: dict[str, float]) -> tuple[str, float] | None:
    """The name with the largest value, and the median of the others, if the two are far apart."""
    if len(values) < 2:
        return None
    name = max(values, key=values.__getitem__)
    usual = statistics.median(value for each, value in values.items() if each != name)
    return (name, usual) if values[name] > SLOW_FACTOR * usual else None
