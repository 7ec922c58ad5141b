"""Which failed calls are made again although no task was lost."""

from __future__ import annotations

import time

import tensorflow as tf

MAX_TRIES, FIRST_PAUSE_SECONDS = 6, 0.05
PASSING = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
# TensorFlow registers a function on other tasks without waiting, so a call can overtake that.
UNREGISTERED = "nor a name of a function registered"


class Patience:
    """Counts failures in a row."""

    def __init__(self) -> None:
        self.tries = 0

    def wait_to_retry(self, error: Exception) -> bool:
        """False if the error is the script's own, or has lasted too long."""
        if self.tries >= MAX_TRIES or not (isinstance(error, PASSING) or UNREGISTERED in str(error)):
            return False
        time.sleep(FIRST_PAUSE_SECONDS * 2**self.tries)
        self.tries += 1
        return True
