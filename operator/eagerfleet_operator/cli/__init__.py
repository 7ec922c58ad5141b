"""The `eagerfleet` command. Results go to standard output; bad input exits 2, and any other error 1."""

import os
import shlex
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from eagerfleet import Error
from eagerfleet_operator.cli import change, convert, coordination, diagnose, drill, inspect, local, operator, starting
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.state.text import printable

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    starting.init,
    local.run,
    drill.drill,
    starting.submit,
    local.demo,
    local.validate,
    convert.convert,
    inspect.status,
    diagnose.explain,
    diagnose.stacks,
    inspect.timeline,
    inspect.logs,
    inspect.serverdef,
    change.scale,
    change.replace,
    coordination.barrier,
    coordination.reset_lost,
    operator.operator,
):
    app.command()(command)
app.add_typer(coordination.kv, name="kv")
app.add_typer(coordination.tasks, name="tasks")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"eagerfleet {version('eagerfleet')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Eager TensorFlow-style clusters that repair and resize themselves."""


def main() -> None:
    """Runs the command line, and prints an expected error as one line."""
    try:
        app(prog_name="eagerfleet")
    except (BadInputError, Error) as error:
        print(printable(str(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInputError) else 1)


def complete_for_kubectl() -> None:
    """Shell completion for the kubectl plugin. kubectl passes the words so far, and reads one candidate a line."""
    words = ["eagerfleet", *(sys.argv[1:] or [""])]
    os.environ.update(
        _EAGERFLEET_COMPLETE="complete_bash", COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1)
    )
    main()
