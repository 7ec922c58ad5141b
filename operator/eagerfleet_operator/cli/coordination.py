"""Keys, barriers, task states and error reports, for shell scripts."""

import dataclasses
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from eagerfleet import Coordination, TaskState
from eagerfleet.lowlevel.cluster import DEFAULT_TIMEOUT, find_endpoint
from eagerfleet_operator.cli.options import Context, Namespace
from eagerfleet_operator.state.text import printable
from eagerfleet_proto.control.coordination_rpc import MAX_VALUE_BYTES
from eagerfleet_proto.status import Code


def _check_timeout(seconds: float) -> float:
    if not seconds >= 0:
        raise typer.BadParameter("expected zero or more seconds")
    return seconds


def _check_text(text: str) -> str:
    """Python keeps bytes that are not UTF-8 as surrogates, which protobuf refuses."""
    if text != text.encode(errors="replace").decode():
        raise typer.BadParameter("expected UTF-8")
    return text


Cluster = Annotated[
    str | None, typer.Option("--cluster", help="A Cluster on Kubernetes. Without it: that of EAGERFLEET_ADDRESS.")
]
Timeout = Annotated[float, typer.Option(help="In seconds.", callback=_check_timeout)]
AsTask = Annotated[str, typer.Option("--as", metavar="JOB/INDEX", help="The task to speak for, from outside one.")]
Key = Annotated[str, typer.Argument(help="A path, such as run/1/seed.", callback=_check_text)]

kv = typer.Typer(help="Reads and writes the Cluster's keys.", no_args_is_help=True)
tasks = typer.Typer(help="Reads the states of tasks, and reports errors to all of them.", no_args_is_help=True)


@contextmanager
def _coordination(cluster: str | None, namespace: str | None, context: str | None) -> Iterator[Coordination]:
    with Coordination(find_endpoint(cluster, namespace=namespace, kube_context=context)) as coordination:
        yield coordination


@kv.command()
def insert(
    key: Key,
    value: Annotated[str | None, typer.Argument(help="Without it: standard input.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a key that exists.")] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    cluster: Cluster = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Stores a key."""
    data = sys.stdin.buffer.read(MAX_VALUE_BYTES + 1) if value is None else value.encode(errors="surrogateescape")
    if len(data) > MAX_VALUE_BYTES:
        raise typer.BadParameter(f"a value has at most {MAX_VALUE_BYTES} bytes")
    with _coordination(cluster, namespace, context) as coordination:
        coordination.insert(key, data, overwrite=overwrite, timeout=timeout)


@kv.command()
def get(
    key: Key,
    timeout: Timeout = DEFAULT_TIMEOUT,
    cluster: Cluster = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Waits for a key, and prints exactly its value."""
    with _coordination(cluster, namespace, context) as coordination:
        sys.stdout.buffer.write(coordination.get(key, timeout=timeout))


@kv.command("list")
def list_keys(
    directory: Key = "",
    timeout: Timeout = DEFAULT_TIMEOUT,
    cluster: Cluster = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Prints the keys below a directory, one a line."""
    with _coordination(cluster, namespace, context) as coordination:
        for key in coordination.list(directory, timeout=timeout):
            print(printable(key))


@kv.command()
def delete(
    key: Key,
    timeout: Timeout = DEFAULT_TIMEOUT,
    cluster: Cluster = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Deletes a key, and all below it."""
    with _coordination(cluster, namespace, context) as coordination:
        coordination.delete(key, timeout=timeout)


def reset_lost(
    timeout: Timeout = DEFAULT_TIMEOUT, cluster: Cluster = None, namespace: Namespace = None, context: Context = None
) -> None:
    """Accepts the loss of keys and variables, so that they can be made anew. What was not lost stays."""
    with _coordination(cluster, namespace, context) as coordination:
        coordination.reset_lost(timeout=timeout)


def barrier(
    name: Annotated[str, typer.Argument(help="The barrier's.", callback=_check_text)],
    among: Annotated[list[str] | None, typer.Argument(help="Each JOB or JOB/INDEX. By default the task's job.")] = None,
    as_task: AsTask = "",
    timeout: Timeout = DEFAULT_TIMEOUT,
    cluster: Cluster = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Waits until all tasks have arrived at a barrier."""
    with _coordination(cluster, namespace, context) as coordination:
        coordination.barrier(name, among or (), timeout=timeout, as_task=as_task)


@tasks.command()
def states(
    of: Annotated[list[str] | None, typer.Argument(help="Each JOB or JOB/INDEX. By default all tasks.")] = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    cluster: Cluster = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Prints one JSON object per task."""
    with _coordination(cluster, namespace, context) as coordination:
        for state in coordination.task_states(of or (), timeout=timeout):
            _print_state(state)


@tasks.command()
def report_error(
    message: Annotated[str, typer.Argument(callback=_check_text)],
    code: Annotated[str, typer.Option(help="The name of a gRPC status code.")] = "UNKNOWN",
    as_task: AsTask = "",
    timeout: Timeout = DEFAULT_TIMEOUT,
    cluster: Cluster = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Puts a task into the error state until it restarts."""
    if code not in Code.__members__:
        raise typer.BadParameter(f"{code!r} is not a status code, such as INTERNAL")
    with _coordination(cluster, namespace, context) as coordination:
        coordination.report_error(message, code=Code[code], timeout=timeout, as_task=as_task)


@tasks.command()
def wait_for_error(
    timeout: Timeout = DEFAULT_TIMEOUT, cluster: Cluster = None, namespace: Namespace = None, context: Context = None
) -> None:
    """Prints the state of a task that has reported an error. Exits with 1 if none does in time."""
    with _coordination(cluster, namespace, context) as coordination:
        if (state := coordination.wait_for_error(timeout=timeout)) is None:
            raise typer.Exit(1)
        _print_state(state)


def _print_state(state: TaskState) -> None:
    print(json.dumps(dataclasses.asdict(state) | {"code": state.code.name}))
