"""Compares the stacks of tasks that run in lockstep, and writes them out so that the odd one stands out."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from eagerfleet_proto.control.frames import is_waiting, library_of, place_of

Frames = Sequence[str]

MAX_NAMED = 8
# Shares of a task's samples.
MOSTLY, SELDOM = 0.7, 0.3


def holdup(samples: Mapping[str, Sequence[Frames]]) -> tuple[str, str] | None:
    """The task that its peers wait for, and where it spends its time. `samples` are by task."""
    shares = {task: statistics.fmean(map(is_waiting, each)) for task, each in samples.items() if each}
    if len(shares) < 2:
        return None
    task = min(shares, key=shares.__getitem__)
    if shares[task] > SELDOM or statistics.median(share for each, share in shares.items() if each != task) < MOSTLY:
        return None
    return task, Counter(place_of(each) for each in samples[task] if not is_waiting(each)).most_common(1)[0][0]


def grouped(stacks: Mapping[str, Frames]) -> list[str]:
    """Each distinct stack once, under the names that have it. The rarest comes first, and of equals one that works."""
    names = defaultdict(list)
    for name, frames in stacks.items():
        names[tuple(frames)].append(name)
    lines = []
    for frames, sharing in sorted(names.items(), key=lambda pair: (len(pair[1]), is_waiting(pair[0]))):
        more = f" and {len(sharing) - MAX_NAMED} more" if len(sharing) > MAX_NAMED else ""
        lines += [f"{', '.join(sharing[:MAX_NAMED])}{more}:", *(f"  {each}" for each in _shortened(frames))]
    return lines


def _shortened(frames: Frames) -> list[str]:
    """From the user's first frame on, with each run of libraries' frames as its last one."""
    shown = []
    runs = [
        (bool(library), list(run)) for library, run in itertools.groupby(frames, lambda each: bool(library_of(each)))
    ]
    for is_library, run in runs[1:] if len(runs) > 1 and runs[0][0] else runs:
        is_long = is_library and len(run) > 2
        shown += [f"({len(run) - 1} frames in libraries)", run[-1]] if is_long else run
    return shown
