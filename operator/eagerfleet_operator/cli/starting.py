"""Commands that take a script to a running job."""

from pathlib import Path
from typing import Annotated

import typer

from eagerfleet_operator.cli.options import Context, Namespace
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.starter.manifest import manifest_for
from eagerfleet_operator.starter.script import read_script

MAX_SCRIPT_BYTES = 4 << 20


def init(
    script: Annotated[Path, typer.Argument(help="A Python script. It is read, and not run.")],
    image: Annotated[
        str, typer.Option(help="For the tasks on Kubernetes. It needs what the script imports.")
    ] = "tensorflow/tensorflow:2.21.0",
) -> None:
    """Print a commented Cluster for a script."""
    try:
        with script.open("rb") as file:
            source = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"{script}: {error.strerror}") from None
    if len(source) > MAX_SCRIPT_BYTES:
        raise BadInputError(f"{script}: a script has at most {MAX_SCRIPT_BYTES >> 20} MiB")
    print(manifest_for(read_script(source, str(script)), str(script), image), end="")


def submit(
    file: Annotated[Path, typer.Argument(help="A file with one Cluster.", exists=True, dir_okay=False)],
    source: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="The folder to ship. By default the current one if FILE is in it, and else that of FILE.",
        ),
    ] = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Apply a Cluster with a folder's files, follow its logs, and exit as the job does."""
    from eagerfleet_operator.cli.submission import submit_and_follow

    near = Path.cwd() if file.resolve().is_relative_to(Path.cwd()) else file.parent
    raise typer.Exit(submit_and_follow(file, (source or near).resolve(), namespace, context))
