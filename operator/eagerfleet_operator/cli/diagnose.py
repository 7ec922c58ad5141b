"""Commands that find out what is wrong with a Cluster."""

import contextlib
from typing import Annotated, Any

import typer

from eagerfleet import Error
from eagerfleet_operator.cli.options import Context, Name, Namespace, inspecting, parse_task
from eagerfleet_operator.cli.target import Target
from eagerfleet_operator.report import holdups
from eagerfleet_operator.report.advice import explanation
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.state.stacks import grouped
from eagerfleet_operator.state.text import printable
from eagerfleet_proto.control.frames import MAX_TASKS_AT_ONCE

SAMPLING_SECONDS = 2.0


def explain(name: Name = None, namespace: Namespace = None, context: Context = None) -> None:
    """Say what is wrong with the Cluster, and what to do."""
    with inspecting(name, namespace, context) as target:
        status = target.status()
        print(printable("\n".join(explanation(status, _holdup(target, status)))))


def stacks(
    name: Name = None,
    task: Annotated[
        list[str] | None, typer.Option(metavar="JOB/INDEX", help="Only this task. Repeat for several.")
    ] = None,
    threads: Annotated[bool, typer.Option("--threads", help="Every thread, and not only the main one.")] = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Print the Python stack of every task's program, without stopping it. Equal stacks are printed once."""
    wanted = [str(parse_task(each)) for each in task or ()]
    with inspecting(name, namespace, context) as target:
        known = [holdups.name_of(each) for each in target.status()["tasks"]]
        if unknown := [each for each in wanted if each not in known]:
            raise BadInputError(f"the Cluster has no task {unknown[0]}")
        found = target.stacks(wanted or known)
    by_name = {}
    for each in wanted or known:
        main, *others = found[each].get("threads") or [{"frames": [found[each]["trouble"]]}]
        by_name[each] = main.get("frames", [])
        by_name |= {f"{each} ({n}: {t['thread']})": t.get("frames", []) for n, t in enumerate(others, 1) if threads}
    print(printable("\n".join(grouped(by_name))))
    if not any(each.get("threads") for each in found.values()):
        raise typer.Exit(1)


def _holdup(target: Target, status: dict[str, Any]) -> str:
    tasks = holdups.programs(status) if status["phase"] == "Ready" else []
    samples = {}
    if 0 < len(tasks) <= MAX_TASKS_AT_ONCE:
        # A member's token may read status, but no stacks.
        with contextlib.suppress(Error):
            found = target.stacks(map(holdups.name_of, tasks), SAMPLING_SECONDS)
            samples = {name: [each.get("frames", []) for each in own.get("samples", ())] for name, own in found.items()}
    return holdups.finding(tasks, samples)
