"""A Cluster's status, for people."""

import sys
from collections.abc import Iterable
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

COLOURS = {"Ready": "green", "Succeeded": "green", "Failed": "red", "Unreachable": "red", "Stopped": "dim"}


def _state(word: str) -> Text:
    return Text(word, COLOURS.get(word, "yellow"))


def _table(*columns: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(column, overflow="fold")
    return table


def status_view(status: dict[str, Any]) -> RenderableType:
    """The phase, and a table of tasks and spares."""
    is_local = not any(task["pod"] for task in status["tasks"])
    places = ("pid",) if is_local else ("pod", "node")
    table = _table("TASK", "STATE", "ADDRESS", "EPOCH", "RESTARTS", *(place.upper() for place in places))
    for each in (*status["tasks"], *status.get("spares", ())):
        name = f"{each['job']}/{each['index']}" if "index" in each else f"{each['job']} spare"
        cells = (each.get(field) for field in ("address", "epoch", "restarts", *places))
        table.add_row(Text(name), _state(each["state"]), *(Text("-" if cell is None else str(cell)) for cell in cells))
    head = Text.assemble(
        (status["name"], "bold"), "  ", _state(status["phase"]), f"  epoch {status['epoch']}  ", status["message"]
    )
    notes = [Text(f"{name}: {job['note']}") for name, job in status["jobs"].items() if job.get("note")]
    return Group(head, table, *notes)


def timeline_view(status: dict[str, Any]) -> RenderableType:
    """A table of the latest failures."""
    if not status["failures"]:
        return Text("no failures")
    table = _table("TIME", "TASK", "REASON", "BACK AFTER", "CAUSE")
    for failure in status["failures"]:
        back = f"{failure['recoverySeconds']:.2f} s" if "recoverySeconds" in failure else "-"
        table.add_row(*map(Text, (failure["time"], failure["task"], failure["reason"], back, failure["message"])))
    return table


def show_statuses(statuses: Iterable[dict[str, Any]], *, is_live: bool) -> None:
    """Prints each status. On a terminal, a live one takes the place of the last."""
    console = _console()
    if is_live and console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            for each in statuses:
                live.update(status_view(each), refresh=True)
    else:
        for each in statuses:
            console.print(status_view(each))


def show_timeline(status: dict[str, Any]) -> None:
    """Prints the status's failures."""
    _console().print(timeline_view(status))


def _console() -> Console:
    # In a pipe, nothing is folded to a width that nobody has.
    return Console(width=None if sys.stdout.isatty() else 1000)
