"""The per-thread settings that `with` blocks change: device, async mode, trace and tapes."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from eagerfleet._eager.op import Op
from eagerfleet._eager.tensor import LOCAL, Operand, Tensor
from eagerfleet._eager.trace import RunMetadata, Trace


class Recorder(Protocol):
    """Something that is told of each op that runs. `GradientTape` implements it."""

    def record(self, op: Op, inputs: Sequence[Operand], outputs: Sequence[Tensor]) -> None:
        """Notes that `op` made `outputs` from `inputs`."""


class Scope(threading.local):
    """What the `with` blocks around this thread have set."""

    device = LOCAL
    is_async = False
    trace: Trace | None = None
    tapes: tuple[Recorder, ...] = ()
    metadata: list[RunMetadata] | None = None

    @contextmanager
    def changed(self, **settings: Any) -> Iterator[None]:
        """Overrides these settings for the length of a block, in this thread."""
        before = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        try:
            yield
        finally:
            vars(self).update(before)
