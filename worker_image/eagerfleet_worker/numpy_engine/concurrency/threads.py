"""The engine's threads: a pool, endless loops, and the loan of a connection's reader to quick work.

No failure here goes unseen. Each piece of work comes with an `on_failure` that fails its owner, and a loop restarts.
"""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import NoReturn

from eagerfleet_runtime.threads import exit_process, spawn
from eagerfleet_runtime.timing import Backoff, Deadline

Work = Callable[[], object]
# Fails the owner of work that raised, or that found no thread. The error has been logged already.
OnFailure = Callable[[Exception], object]
_Job = tuple[Work, OnFailure]

IDLE_SECONDS = 30.0
WATCH_SECONDS = 0.02
QUIET_ROUNDS = 50
FIRST_RESTART_SECONDS, LONGEST_RESTART_SECONDS = 0.05, 2.0
# Beyond this many busy threads, work that could run in parallel runs in sequence.
CROWD = 256

log = logging.getLogger(__name__)

_lock = threading.Lock()
_idle: list[SimpleQueue[_Job]] = []
_running = 0


def keep_running(name: str, work: Callable[[], NoReturn]) -> None:
    """Runs endless `work` in a thread of its own. An error is logged, and the work starts again after a pause.

    Ending the process instead would lose the task's variables to a passing shortage of memory.
    """

    def run() -> NoReturn:
        backoff = Backoff(FIRST_RESTART_SECONDS, LONGEST_RESTART_SECONDS)
        while True:
            steady = Deadline(backoff.longest)
            try:
                work()
            except Exception:
                log.exception("%s failed, and starts again", name)
            if steady.has_passed:
                backoff.reset()
            time.sleep(backoff.next())

    spawn(name, run, on_failure=exit_process)


def submit(work: Work, on_failure: OnFailure) -> None:
    """Runs `work` at once in a thread of the pool. Hold no lock that `on_failure` takes: it may run in this thread."""
    global _running
    with _lock:
        _running += 1
        inbox = _idle.pop() if _idle else None
    if inbox is None:
        inbox = SimpleQueue()
        try:
            spawn("pool", partial(_serve, inbox), on_failure=exit_process)
        except (RuntimeError, MemoryError) as error:
            log.exception("cannot start a thread")
            with _lock:
                _running -= 1
            on_failure(error)
            return
    inbox.put((work, on_failure))


def is_crowded() -> bool:
    """Whether so many threads are busy that optional parallelism should be given up."""
    return _running >= CROWD


def _serve(inbox: SimpleQueue[_Job]) -> None:
    global _running
    while True:
        try:
            work, on_failure = inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            with _lock:
                if inbox in _idle:
                    _idle.remove(inbox)
                    return
            continue
        try:
            work()
        except Exception as error:
            log.exception("background work failed")
            on_failure(error)
        del work, on_failure
        with _lock:
            _running -= 1
            _idle.append(inbox)


# The duty of each borrowed thread, by a token for the loan. Whoever pops an entry carries the duty on.
_loans: dict[object, _Job] = {}
_current = threading.local()
_has_loans = threading.Event()
_is_watched = threading.Lock()


def borrow(work: Work, duty: Work, on_failure: OnFailure) -> bool:
    """Runs `work` in this thread, which interrupts its `duty`, such as reading a connection, to do so.

    That saves a switch of threads. If the work waits or takes long, another thread takes the duty over, and the
    result is False. `on_failure` is for the work and the duty alike.
    """
    token = _current.token = object()
    _loans[token] = duty, on_failure
    if not _has_loans.is_set():
        _has_loans.set()
    try:
        work()
    except Exception as error:
        log.exception("background work failed")
        on_failure(error)
    return _loans.pop(token, None) is not None


def step_aside() -> None:
    """Hands a borrowed thread's duty to another. Call it before waiting: the answer may come through that duty."""
    _relieve(getattr(_current, "token", None))


def _relieve(token: object) -> None:
    if job := _loans.pop(token, None):
        submit(*job)


def watch_loans() -> None:
    """Starts the thread that relieves slow borrowers, unless it runs already. Call it before the first `borrow`."""
    if _is_watched.acquire(blocking=False):
        keep_running("watching borrowed threads", _watch)


def _watch() -> NoReturn:
    """Hands on the duty of each thread that has been borrowed for a whole round. Sleeps while there are no loans."""
    seen: set[object] = set()
    while True:
        _has_loans.wait()
        for _ in range(QUIET_ROUNDS):
            time.sleep(WATCH_SECONDS)
            for token in seen:
                _relieve(token)
            seen = set(_loans.copy())
        _has_loans.clear()
        if _loans:
            _has_loans.set()
