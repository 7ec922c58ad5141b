"""A Cluster's status, for people."""

import sys
from collections.abc import Iterable
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

COLOURS = {"Ready": "green", "Succeeded": "green", "Failed": "red", "Unreachable": "red", "Stopped": "dim"}
ACTIVITY = {"CPU": ("cpu", "{:.0%}"), "MEMORY": ("mebibytes", "{} MiB"), "IDLE": ("idleSeconds", "{:.0f} s")}


def _state(word: str) -> Text:
    return Text(word, COLOURS.get(word, "yellow"))


def table_of(*columns: str) -> Table:
    """An empty table in the style of all commands."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(column, overflow="fold")
    return table


def cell(value: object, form: str = "{}") -> Text:
    """A value as plain text, or a dash for none."""
    return Text("-" if value is None else form.format(value))


def status_view(status: dict[str, Any], *, with_activity: bool = False) -> RenderableType:
    """The phase, the progress, and a table of tasks and spares."""
    is_local = not any(task["pod"] for task in status["tasks"])
    places = ("pid",) if is_local else ("pod", "node")
    columns = {name.upper(): (name, "{}") for name in ("address", "epoch", "restarts", *places)}
    columns |= {"STEP": ("step", "{}")} if any("step" in task for task in status["tasks"]) else {}
    columns |= ACTIVITY if with_activity else {}
    table = table_of("TASK", "STATE", *columns)
    for each in (*status["tasks"], *status.get("spares", ())):
        name = f"{each['job']}/{each['index']}" if "index" in each else f"{each['job']} spare"
        values = each | ({"mebibytes": each["memoryBytes"] >> 20} if "memoryBytes" in each else {})
        table.add_row(
            Text(name), _state(each["state"]), *(cell(values.get(key), form) for key, form in columns.values())
        )
    head = Text.assemble(
        (status["name"], "bold"), "  ", _state(status["phase"]), f"  epoch {status['epoch']}  ", status["message"]
    )
    progress = [Text(_progress(status["progress"]))] if "progress" in status else []
    notes = [Text(f"{name}: {job['note']}") for name, job in status["jobs"].items() if job.get("note")]
    return Group(head, *progress, table, *notes)


def _progress(progress: dict[str, Any]) -> str:
    pace = f", {progress['stepSeconds']:g} s each" if "stepSeconds" in progress else ""
    causes = ", ".join(f"{reason} {seconds:g} s" for reason, seconds in progress.get("secondsLostByCause", {}).items())
    lost = f"{progress['secondsLost']:g} s lost" + (f" ({causes})" if causes else "")
    return f"step {progress['step']}{pace}; goodput {progress['goodput']:.1%}; {lost}"


def timeline_view(status: dict[str, Any]) -> RenderableType:
    """A table of the latest failures, resizes and rolls."""
    entries = sorted([*status.get("changes", ()), *status["failures"]], key=lambda each: each["time"])
    if not entries:
        return Text("no failures, resizes or rolls")
    has_steps = "progress" in status or any("resumedFrom" in each for each in entries)
    costs = ("TO FIRST STEP", "RESUMED FROM", "STEPS LOST") if has_steps else ()
    table = table_of("TIME", "TASK", "REASON", "BACK AFTER", *costs, "CAUSE")
    for each in entries:
        resumed = cell(each.get("resumedFrom"))
        resumed.stylize("red" if each.get("resumedFrom") == "Nothing" else "")
        cost = (cell(each.get("firstStepSeconds"), "{:.2f} s"), resumed, cell(each.get("stepsRedone")))
        table.add_row(
            *(cell(each.get(field)) for field in ("time", "task", "reason")),
            cell(each.get("recoverySeconds"), "{:.2f} s"),
            *cost[: len(costs)],
            Text(": ".join(filter(None, (each["message"], each.get("exception"))))),
        )
    return table


def show_statuses(statuses: Iterable[dict[str, Any]], *, is_live: bool) -> None:
    """Prints each status. On a terminal, a live one takes the place of the last."""
    console = standard_output()
    if is_live and console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            for each in statuses:
                live.update(status_view(each, with_activity=is_live), refresh=True)
    else:
        for each in statuses:
            console.print(status_view(each, with_activity=is_live))


def show_timeline(status: dict[str, Any]) -> None:
    """Prints the status's failures and changes."""
    standard_output().print(timeline_view(status))


def standard_output() -> Console:
    """For standard output. In a pipe, nothing is folded to a width that nobody has."""
    return Console(width=None if sys.stdout.isatty() else 1000)
