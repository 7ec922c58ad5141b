"""Runs a drill, and shows it as it goes."""

import asyncio
import json
import logging
from pathlib import Path
from typing import NoReturn

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from eagerfleet import Error
from eagerfleet_operator.cli.render import cell, standard_output, table_of
from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.drill.exercise import Exercise
from eagerfleet_operator.drill.findings import EXIT_CODES, DrillOverError, Findings, Outcome, Trial, tips_for
from eagerfleet_operator.local.process import Discard
from eagerfleet_operator.local.run import load_cluster
from eagerfleet_operator.local.session import running
from eagerfleet_operator.local.signals import Signals
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import Cluster
from eagerfleet_runtime.tasks import race

REFRESH_SECONDS = 0.2
WARNING = (
    "The script really runs, several times, and writes what it always does. Point it at a scratch folder. "
    "The drill deletes nothing. `eagerfleet logs` has the script's output."
)
VERDICTS = {
    "survives": ("It survives", "green"),
    "fails": ("It would not survive", "red"),
    "undecided": ("It is too early to tell", "yellow"),
}


async def show(file: Path, save_seconds: float, start_seconds: float, *, as_json: bool) -> int:
    """Returns the exit code."""
    cluster, findings, signals, console = _tracked(file), Findings(), Signals(), Console(stderr=True)
    console.print(Text(WARNING), soft_wrap=True)
    logging.disable(logging.WARNING)
    try:
        async with running(cluster, Discard()) as session:
            exercise = _outcome(cluster, findings, Exercise(session, findings, save_seconds, start_seconds))
            outcome = await race(signals.next(), exercise, _display(findings, console))
            # It may be in the middle of a save.
            console.print(Text("Stopping the script, which has its grace period (Ctrl-C ends that)."), soft_wrap=True)
            await race(signals.next(), session.stop("the drill is over"))
    except (BackendError, OSError) as error:
        raise Error(f"cannot run the Cluster: {error}") from None
    if not isinstance(outcome, Outcome):
        return signals.exit_code
    if as_json:
        print(json.dumps(outcome.model_dump(mode="json", by_alias=True)))
    else:
        standard_output().print(_report(outcome))
    return EXIT_CODES[outcome.verdict]


def _tracked(file: Path) -> Cluster:
    cluster = load_cluster(file)
    if not any(
        job.engine == "command" and job.replicas and name != "evaluator" for name, job in cluster.spec.jobs.items()
    ):
        raise BadInputError(f"{file}: a drill needs a job with a `command`, which is the script to try")
    changes = {"track_steps": cluster.spec.framework == "tensorflow", "suspend": False}
    return cluster.model_copy(update={"spec": cluster.spec.model_copy(update=changes)})


async def _outcome(cluster: Cluster, findings: Findings, exercise: Exercise) -> Outcome:
    over = None
    try:
        await exercise.run()
    except DrillOverError as error:
        over = error
    lost = sum(each.seconds_lost or 0 for each in findings.trials)
    return Outcome(
        name=cluster.name,
        verdict=over.verdict if over else "survives",
        cause=str(over)
        if over
        else f"it went on after all {len(findings.trials)} faults, which cost {lost:.1f} s together",
        step_seconds=findings.step_seconds,
        saved_step=findings.saved_step,
        faults=findings.trials,
        advice=tips_for(cluster.spec, findings, has_failed=bool(over and over.verdict == "fails")),
    )


async def _display(findings: Findings, console: Console) -> NoReturn:
    """On a terminal a table that grows, and elsewhere a line for each thing that it waits for."""
    said = ""
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            if console.is_terminal:
                step = "" if findings.step is None else f"step {findings.step}: "
                live.update(Group(_table(findings.trials), Text(f"{step}{findings.doing}", "bold")), refresh=True)
            elif findings.doing != said:
                console.print(Text(said := findings.doing), soft_wrap=True)
            await asyncio.sleep(REFRESH_SECONDS)


def _table(trials: list[Trial]) -> RenderableType:
    table = table_of("FAULT", "AT STEP", "RESUMED FROM", "AFTER STEP", "STEPS LOST", "SECONDS LOST", "WORKERS AGREE")
    for each in trials:
        source = each.resumed_from or ("no restart" if each.steps_lost is not None else None)
        agreement = {True: "yes", False: "no", None: None}[each.workers_agree]
        values = (each.step_before, source, each.resumed_after_step, each.steps_lost, each.seconds_lost, agreement)
        table.add_row(Text(each.title), *map(cell, values))
    return table


def _report(outcome: Outcome) -> RenderableType:
    words, colour = VERDICTS[outcome.verdict]
    parts = [_table(outcome.faults), Text()] if outcome.faults else []
    parts.append(Text.assemble((words, f"bold {colour}"), f": {outcome.cause}."))
    if outcome.advice:
        parts += [Text("\nThese lines under `spec` would help most:")]
        parts += [Text(f"  {tip.yaml}  # {tip.why}") for tip in outcome.advice]
    return Group(*parts)
