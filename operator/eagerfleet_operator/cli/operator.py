"""The command that the Helm chart runs."""

import asyncio
import os
from typing import Annotated

import typer

from eagerfleet_operator.cli.local import LogFormat, LogFormatOption, start_logging
from eagerfleet_proto.control import variables


def operator(
    image: Annotated[str, typer.Option(help="Of coordinators and agents, and by default of tasks, in new Clusters.")],
    own_namespace: Annotated[str, typer.Option(help="Where the operator runs, and keeps its Lease.")],
    watch_namespace: Annotated[list[str] | None, typer.Option(help="Repeat for several. By default all.")] = None,
    lease: Annotated[str, typer.Option(help="The name of the Lease.")] = "eagerfleet",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Of /healthz and /metrics.")] = 8080,
    log_format: LogFormatOption = LogFormat.text,
) -> None:
    """Run the operator, with the pod's service account or the current kubeconfig."""
    from eagerfleet_operator.kube.main import operate
    from eagerfleet_operator.kube.settings import Settings

    start_logging(log_format)
    node = os.environ.get(variables.NODE, "")
    raise typer.Exit(
        asyncio.run(operate(Settings(image, own_namespace, tuple(watch_namespace or ()), lease, port, node)))
    )
