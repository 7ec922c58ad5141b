"""Tells the agent that the program is getting somewhere."""

import os
from pathlib import Path


def beat() -> None:
    """Call once a step, in a job with a progress timeout. Elsewhere it does nothing."""
    if path := os.environ.get("EAGERFLEET_BEAT_FILE"):
        Path(path).touch()
