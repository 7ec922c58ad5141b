"""The command that tries a job against faults."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from eagerfleet_operator.cli.inspect import StatusFormat


def drill(
    file: Annotated[Path, typer.Argument(help="A file with one Cluster.")],
    output: Annotated[StatusFormat, typer.Option("--output", "-o")] = StatusFormat.table,
    save_timeout: Annotated[float, typer.Option(min=0, help="Seconds of steps to wait for the first save.")] = 60,
    start_timeout: Annotated[float, typer.Option(min=1, help="Seconds to wait for the first step.")] = 300,
) -> None:
    """Run the job locally, kill its tasks, and say whether it would survive spot machines.

    Exits 1 if the script starts over, crashes, or its workers disagree, and 2 if it ends too early to tell.
    """
    from eagerfleet_operator.cli.drill_show import show

    raise typer.Exit(asyncio.run(show(file, save_timeout, start_timeout, as_json=output is StatusFormat.json)))
