"""Commands that look at a running Cluster."""

import enum
import json
import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from google.protobuf import text_format

from eagerfleet import Error
from eagerfleet_operator.cli.options import Context, Name, Namespace, inspecting, parse_task, targeting
from eagerfleet_operator.cli.past import local_run, print_local_logs
from eagerfleet_operator.cli.target import Target
from eagerfleet_operator.report.advice import OWN
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.tensorflow import serverdef as serverdefs
from eagerfleet_runtime.timing import Deadline

WATCH_SECONDS, ACTIVITY_SECONDS = 0.25, 2.0
RESTLESS = ("cpu", "memoryBytes", "idleSeconds", "step", "stepSeconds", "savedStep")
SINGLE_HOST_CLIENT = Task("localhost", 0)


class StatusFormat(enum.StrEnum):
    """The values of `status --output`."""

    table = enum.auto()
    json = enum.auto()


class ServerDefFormat(enum.StrEnum):
    """The values of `serverdef --output`."""

    text = enum.auto()
    binary = enum.auto()
    tf_config = "tf-config"


def _changes(target: Target) -> Iterator[dict[str, Any]]:
    """Each new status at once, but a change of the tasks' activity alone only now and then."""
    last: dict[str, Any] = {}
    due = Deadline(0)
    while last.get("phase") not in ("Succeeded", "Failed", "Stopped"):
        current = target.status()
        if current != last and (due.has_passed or _steady(current) != _steady(last)):
            yield (last := current)
            due = Deadline(ACTIVITY_SECONDS)
        time.sleep(WATCH_SECONDS)


def _steady(status: dict[str, Any]) -> dict[str, Any]:
    tasks = [{name: value for name, value in task.items() if name not in RESTLESS} for task in status["tasks"]]
    return status | {"tasks": tasks, "progress": None}


def status(
    name: Name = None,
    output: Annotated[StatusFormat, typer.Option("--output", "-o")] = StatusFormat.table,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show every change, with each task's activity.")] = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Show the Cluster and its tasks."""
    # Not at the top, where every command would load the library for tables.
    from eagerfleet_operator.cli.render import show_statuses

    with inspecting(name, namespace, context) as target:
        statuses = _changes(target) if watch else [target.status()]
        if output is StatusFormat.table:
            show_statuses(statuses, is_live=watch)
            return
        for each in statuses:
            print(json.dumps(each), flush=True)


def timeline(name: Name = None, namespace: Namespace = None, context: Context = None) -> None:
    """List the latest failures, resizes and rolls, and what each cost."""
    from eagerfleet_operator.cli.render import show_timeline

    with inspecting(name, namespace, context) as target:
        show_timeline(target.status())


def serverdef(
    name: Name = None,
    *,
    task: Annotated[str, typer.Option(metavar="JOB/INDEX")],
    output: Annotated[ServerDefFormat, typer.Option("--output", "-o")] = ServerDefFormat.text,
    single_host: Annotated[bool, typer.Option("--single-host", help="For a client that sees this task alone.")] = False,
    multi_client: Annotated[bool, typer.Option("--multi-client", help="Also name the leaders.")] = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Print a task's current ServerDef."""
    wanted = parse_task(task)
    if [single_host, multi_client, output is ServerDefFormat.tf_config].count(True) > 1:
        raise BadInputError("--single-host, --multi-client and -o tf-config exclude each other")
    with targeting(name, namespace, context) as target:
        membership = target.membership()
    if wanted not in membership.slots:
        raise BadInputError(f"the Cluster has no task {wanted}")
    addresses = serverdefs.direct_addresses(membership)
    needed = membership.slots if output is ServerDefFormat.tf_config else [wanted]
    if missing := [each for each in needed if each not in addresses]:
        raise Error(f"{missing[0]} has no address yet")
    if output is ServerDefFormat.tf_config:
        print(serverdefs.tf_config(membership, wanted, is_stable=False))
        return
    if single_host:
        definition = serverdefs.single_host_server_def(addresses, wanted, SINGLE_HOST_CLIENT, "localhost:0")
    else:
        definition = (serverdefs.multi_client_server_def if multi_client else serverdefs.server_def)(addresses, wanted)
    if output is ServerDefFormat.binary:
        sys.stdout.buffer.write(definition.SerializeToString(deterministic=True))
    else:
        print(text_format.MessageToString(definition), end="")


def logs(
    name: Name = None,
    task: Annotated[str | None, typer.Option(metavar="JOB/INDEX", help="Only this task's.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on, across replacements.")] = False,
    previous: Annotated[bool, typer.Option("--previous", "-p", help="The end of the last holder's log.")] = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Print the tasks' output, merged and prefixed by task."""
    wanted = parse_task(task) if task else None
    if previous and follow:
        raise BadInputError("--previous and --follow exclude each other")
    if run := local_run(name, namespace, context):
        for each in _lost_tasks(run.facts["status"]) if previous and not wanted else [wanted]:
            print_local_logs(run, each, follow=follow, previous=previous)
    elif previous:
        with targeting(name, namespace, context) as target:
            for each in [wanted] if wanted else _lost_tasks(target.status()):
                print("".join(f"[{each}] {line}\n" for line in target.previous_log(each)), end="")
    elif name is None:
        raise Error("no local run has kept its logs; for a Cluster on Kubernetes, give its name")
    else:
        from eagerfleet_operator.cli.logs import print_logs

        print_logs(name, namespace, context, wanted, follow=follow)


def _lost_tasks(status: dict[str, Any]) -> list[Task]:
    """Those whose holder has been replaced, as opposed to restarted in place."""
    lost = {each["task"] for each in status["failures"] if each["reason"] not in OWN}
    if not lost:
        raise Error("no task has lately been replaced; restarts in place are in the plain log")
    return sorted(map(Task.parse, lost))
