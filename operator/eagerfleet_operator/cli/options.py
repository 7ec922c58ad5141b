"""Arguments that several commands share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

import typer

from eagerfleet.lowlevel.cluster import Endpoint, find_endpoint
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_proto.control.membership import Task

Name = Annotated[str | None, typer.Argument(help="A Cluster on Kubernetes. Without it: that of EAGERFLEET_ADDRESS.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="By default that of the context.")]
Context = Annotated[str | None, typer.Option("--context", help="A context of the kubeconfig.")]


def split_name(words: list[str], what: str) -> tuple[str | None, str]:
    """Reads `[NAME] ARGUMENT`."""
    if len(words) > 2:
        raise typer.BadParameter(f"expected [NAME] {what}")
    return (words[0] if len(words) == 2 else None), words[-1]


@contextmanager
def reaching(name: str | None, namespace: str | None, context: str | None) -> Iterator[Endpoint]:
    """An `ef.Error` or a `BadInputError` that leaves a command is printed as one line, with exit code 1 or 2."""
    with closing(find_endpoint(name, namespace=namespace, kube_context=context)) as endpoint:
        yield endpoint


def parse_task(text: str) -> Task:
    try:
        return Task.parse(text)
    except ValueError as error:
        raise BadInputError(str(error)) from None
