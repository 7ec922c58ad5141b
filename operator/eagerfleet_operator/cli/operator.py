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
    notice_taint: Annotated[
        list[str] | None, typer.Option(help="The key of a taint that announces a node's end.")
    ] = None,
    notice_condition: Annotated[
        list[str] | None, typer.Option(help="A condition that does: TYPE, or TYPE=TEXT if its message must have TEXT.")
    ] = None,
    log_format: LogFormatOption = LogFormat.text,
) -> None:
    """Run the operator, with the pod's service account or the current kubeconfig."""
    from eagerfleet_operator.kube.main import operate
    from eagerfleet_operator.kube.settings import Settings

    start_logging(log_format)
    node = os.environ.get(variables.NODE, "")
    namespaces, taints, conditions = (tuple(each or ()) for each in (watch_namespace, notice_taint, notice_condition))
    settings = Settings(image, own_namespace, namespaces, lease, port, node, taints, conditions)
    raise typer.Exit(asyncio.run(operate(settings)))
