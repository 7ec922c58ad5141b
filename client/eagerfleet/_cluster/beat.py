"""Tells the agent that the program is making progress."""

import functools
import logging
import os
from pathlib import Path
from typing import SupportsInt

from eagerfleet._cluster.agent import report_step

log = logging.getLogger(__name__)


def beat(step: SupportsInt | None = None) -> None:
    """Reports progress, so that a job with a `progressTimeout` is not taken for hung. Call it once a step.

    With the number of the step that has just ended, status shows the job's progress. A report that cannot be made
    raises nothing, since that is no reason to end the training.
    """
    if step is not None:
        report_step(int(step))
    if path := os.environ.get("EAGERFLEET_BEAT_FILE"):
        try:
            Path(path).touch()
        except OSError as error:
            _warn_once(str(error))


@functools.lru_cache(maxsize=8)
def _warn_once(problem: str) -> None:
    log.warning("eagerfleet.beat() cannot report progress: %s", problem)
