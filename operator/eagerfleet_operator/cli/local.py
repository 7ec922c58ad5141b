"""Commands that need no running Cluster."""

import asyncio
import enum
import json
import os
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.validation import load_clusters
from eagerfleet_proto.control import variables
from eagerfleet_runtime import logs
from eagerfleet_runtime.peer_uid import is_own_user


class LogFormat(enum.StrEnum):
    """The values of --log-format."""

    text = enum.auto()
    json = enum.auto()


LogFormatOption = Annotated[LogFormat, typer.Option(envvar=variables.LOG_FORMAT, help="That of all our own processes.")]


def start_logging(log_format: LogFormat) -> None:
    """Sets up the log of this process, and of those that it starts."""
    os.environ[variables.LOG_FORMAT] = log_format
    logs.configure()


def validate(files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="- is standard input.")]) -> None:
    """Check files offline, and print each Cluster as JSON with its defaults."""
    clusters = []
    faults: list[str] = []
    for file in files:
        try:
            clusters += load_clusters(file)
        except BadInputError as error:
            faults += error.faults
    if faults or not clusters:
        raise BadInputError(*faults or [f"no Cluster of eagerfleet.dev/v1 in {', '.join(map(str, files))}"])
    for cluster in clusters:
        print(json.dumps(cluster.to_json()))


def run(
    file: Annotated[Path, typer.Argument(help="A file with one Cluster.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- CMD...]", help="Run once the Cluster is Ready; its end ends all.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Apply edits of the file to the running Cluster.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Leave the tasks' output to `logs`.")] = False,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve metrics, to your user only.")
    ] = None,
    log_format: LogFormatOption = LogFormat.text,
) -> None:
    """Run a Cluster as local processes, until it ends or Ctrl-C."""
    from prometheus_client import start_http_server

    from eagerfleet_operator.local import run as local

    cluster = local.load_cluster(file)
    if cluster.spec.suspend and not watch:
        raise BadInputError(f"{file}: spec.suspend: nothing would ever run; set it to false, or use --watch")
    if watch and not file.is_file():
        raise BadInputError("--watch needs a regular file")
    start_logging(log_format)
    if metrics_port:
        try:
            server, _ = start_http_server(metrics_port, "127.0.0.1")
        except OSError as error:
            raise BadInputError(f"--metrics-port {metrics_port}: {error.strerror}") from None
        cast(Any, server).verify_request = lambda connection, _: is_own_user(connection)
    raise typer.Exit(asyncio.run(local.run(cluster, command or [], file if watch else None, is_quiet=quiet)))


def demo() -> None:
    """Start a cluster, train on it, kill a task, scale, and show what happened."""
    from eagerfleet_operator.cli.demo import show

    raise typer.Exit(asyncio.run(show()))
