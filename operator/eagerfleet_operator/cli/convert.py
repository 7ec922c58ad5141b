"""The command that imports Kubeflow's jobs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from eagerfleet_operator.spec.documents import BadInputError, read_documents
from eagerfleet_operator.tfjob import convert_job, kind_of, to_yaml


def convert(
    file: Annotated[Path, typer.Argument(help="- is standard input.")],
    restart_on_failure: Annotated[
        bool, typer.Option("--restart-on-failure", help="Restart failed programs even under `restartPolicy: Never`.")
    ] = False,
) -> None:
    """Print the Cluster for each Kubeflow TFJob or PyTorchJob in a file. Warnings go to standard error."""
    try:
        documents = read_documents(file)
    except BadInputError as error:
        raise BadInputError(*(f"{file}: {fault}" for fault in error.faults)) from None
    clusters, faults, warnings = [], [], []
    for number, document in enumerate(documents, 1):
        where = f"{file}, document {number}" if len(documents) > 1 else file
        if not kind_of(document):
            warnings.append(f"{where}: left out: it is no TFJob or PyTorchJob, so apply it by itself")
            continue
        try:
            conversion = convert_job(document, adds_restarts=restart_on_failure)
        except BadInputError as error:
            faults += [f"{where}: {fault}" for fault in error.faults]
        else:
            clusters.append(conversion.cluster)
            warnings += [f"{where}: {warning}" for warning in conversion.warnings]
    if faults or not clusters:
        raise BadInputError(*faults or [f"{file}: no document in it has `kind: TFJob` or `kind: PyTorchJob`"])
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(to_yaml(clusters), end="")
