"""Starts threads whose failure cannot go unseen. No other module may start one; ruff checks that."""

import logging
import os
import threading
from collections.abc import Callable
from typing import NoReturn

log = logging.getLogger(__name__)

# EX_SOFTWARE in sysexits.h.
INTERNAL_ERROR_CODE = 70


def spawn(name: str, work: Callable[[], object], *, on_failure: Callable[[Exception], object]) -> threading.Thread:
    """Runs `work` in a daemon thread. If it raises, the error is logged and `on_failure` must fail the owner."""

    def run() -> None:
        try:
            work()
        except Exception as error:
            try:
                log.exception("the thread %r failed", name)
            finally:
                on_failure(error)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def exit_process(_: Exception) -> NoReturn:
    """The `on_failure` of a thread that its process cannot do without. Whoever started the process restarts it."""
    logging.shutdown()
    os._exit(INTERNAL_ERROR_CODE)
