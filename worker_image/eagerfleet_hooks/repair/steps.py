"""Runs one worker's steps, and decides which failures are the script's own."""

from __future__ import annotations

from typing import Callable

import tensorflow as tf

from eagerfleet_hooks.repair.fleet import Fleet
from eagerfleet_hooks.repair.hosts import Host
from eagerfleet_hooks.repair.interception import Caller, Interceptor
from eagerfleet_hooks.repair.retrying import Patience

# A step that is cut short can cancel its iterator. That shows once the batches that it had fetched ahead are used up.
DOUBTFUL_STEPS = 64


class Stepper:
    """Belongs to one worker's thread."""

    def __init__(self, fleet: Fleet, interceptor: Interceptor, forget_resources: Callable[[], None]) -> None:
        self._fleet = fleet
        self._interceptor = interceptor
        self._forget_resources = forget_resources
        self._patience = Patience()
        self._doubtful_steps = 0

    def attempt(self, host: Host, work: Callable[[], None], *, is_update: bool) -> bool:
        """False if the work has to be done again, perhaps by another worker."""
        fleet, has_updated = self._fleet, False
        if not fleet.begin_step(host, is_update=is_update):
            return False
        disturbances = fleet.disturbances
        try:
            with self._interceptor.acting_for(Caller.STEP):
                work()
            has_updated = is_update
        except tf.errors.OpError as raised:
            error = raised
        else:
            self._patience.tries, self._doubtful_steps = 0, max(self._doubtful_steps - 1, 0)
            return True
        finally:
            fleet.end_step(host, has_updated=has_updated)
        if self._doubtful_steps and isinstance(error, (tf.errors.OutOfRangeError, tf.errors.CancelledError)):
            self._doubtful_steps = 0
            self._forget_resources()
        elif fleet.is_disturbed_since(disturbances, [host]) or self._patience.wait_to_retry(error):
            self._doubtful_steps = 0 if isinstance(error, tf.errors.OutOfRangeError) else DOUBTFUL_STEPS
        elif not self._interceptor.falls_back_for(error):
            self._patience.tries = 0
            raise error
        return False
