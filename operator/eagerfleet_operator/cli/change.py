"""Commands that change a running Cluster."""

import re
from typing import Annotated

import typer

from eagerfleet_operator.cli.options import Context, Namespace, parse_task, split_name, targeting
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import MAX_TASKS


def scale(
    words: Annotated[list[str], typer.Argument(metavar="[NAME] JOB=N")],
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Resize a job."""
    name, change = split_name(words, "JOB=N")
    match = re.fullmatch(r"(\w+)=([0-9]{1,9})", change)
    if not match or int(match[2]) > MAX_TASKS:
        raise BadInputError(f"{change!r} is not JOB=N with N from 0 to {MAX_TASKS}, such as worker=4")
    with targeting(name, namespace, context) as target:
        target.scale(match[1], int(match[2]))
    print(f"{match[1]} scaled to {int(match[2])}")


def replace(
    words: Annotated[list[str], typer.Argument(metavar="[NAME] JOB/INDEX")],
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Replace a task. It serves on until its successor is warm."""
    name, text = split_name(words, "JOB/INDEX")
    task = parse_task(text)
    with targeting(name, namespace, context) as target:
        target.replace(task)
    print(f"{task} is being replaced")
