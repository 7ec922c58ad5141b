"""Arguments that several commands share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

import typer

from eagerfleet.lowlevel.cluster import Endpoint, find_endpoint
from eagerfleet_operator.cli.past import local_run, target_of
from eagerfleet_operator.cli.target import Target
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
    """The coordinator of the Cluster that the arguments name."""
    with closing(find_endpoint(name, namespace=namespace, kube_context=context)) as endpoint:
        yield endpoint


@contextmanager
def targeting(name: str | None, namespace: str | None, context: str | None) -> Iterator[Target]:
    """The Cluster that the arguments name: one on Kubernetes, or that of the environment."""
    if name is None:
        target = Target(find_endpoint(namespace=namespace, kube_context=context))
    else:
        # Only here, since the Kubernetes library is slow to import.
        from eagerfleet_operator.cli.named import NamedTarget

        target = NamedTarget(name, namespace, context)
    with closing(target):
        yield target


@contextmanager
def inspecting(name: str | None, namespace: str | None, context: str | None) -> Iterator[Target]:
    """The same for a command that changes nothing, which can also mean a local run, running or over."""
    run = local_run(name, namespace, context)
    with closing(target_of(run)) if run else targeting(name, namespace, context) as target:
        yield target


def parse_task(text: str) -> Task:
    """Reads JOB/INDEX."""
    try:
        return Task.parse(text)
    except ValueError as error:
        raise BadInputError(str(error)) from None
