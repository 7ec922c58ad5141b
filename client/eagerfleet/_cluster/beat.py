"""Tells the agent that the program is making progress."""

import functools
import logging
import os
from pathlib import Path

log = logging.getLogger(__name__)


def beat() -> None:
    """Reports progress, so that a job with a `progressTimeout` is not taken for hung. Call it once a step.

    In other jobs it does nothing. It never raises: a report that cannot be written is no reason to end the training.
    """
    if path := os.environ.get("EAGERFLEET_BEAT_FILE"):
        try:
            Path(path).touch()
        except OSError as error:
            _warn_once(str(error))


@functools.lru_cache(maxsize=8)
def _warn_once(problem: str) -> None:
    log.warning("eagerfleet.beat() cannot report progress: %s", problem)
