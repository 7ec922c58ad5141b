"""A pool of threads, and the means to borrow a reading thread for work that is usually quick."""

import logging
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

Work = Callable[[], object]

IDLE_SECONDS = 30.0
WATCH_SECONDS = 0.02
QUIET_ROUNDS = 50
# Beyond this many busy threads, work that could go side by side goes one after the other.
CROWD = 256

log = logging.getLogger(__name__)

_lock = threading.Lock()
_idle: list[SimpleQueue[Work]] = []
_running = 0


def spawn(work: Work) -> None:
    """Runs `work` at once, in another thread."""
    global _running
    with _lock:
        _running += 1
        inbox = _idle.pop() if _idle else None
    if inbox is None:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    inbox.put(work)


def is_crowded() -> bool:
    return _running >= CROWD


def _serve(inbox: SimpleQueue[Work]) -> None:
    global _running
    while True:
        try:
            work = inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            with _lock:
                if inbox in _idle:
                    _idle.remove(inbox)
                    return
            continue
        try:
            work()
        except Exception:
            log.exception("unexpected failure")
        del work
        with _lock:
            _running -= 1
            _idle.append(inbox)


# What each borrowed thread was doing, by a token for the loan. Whoever pops an entry carries on with it.
_loans: dict[object, Work] = {}
_current = threading.local()
_has_loans = threading.Event()
_watcher = threading.Lock()


def borrow(work: Work, duty: Work) -> bool:
    """Runs `work` here. If it waits or takes long, another thread takes up `duty`, and the result is False."""
    token = _current.token = object()
    _loans[token] = duty
    if not _has_loans.is_set():
        _has_loans.set()
        if _watcher.acquire(blocking=False):
            threading.Thread(target=_watch, daemon=True).start()
    try:
        work()
    except Exception:
        log.exception("unexpected failure")
    return _loans.pop(token, None) is not None


def step_aside() -> None:
    """To be called before waiting: the answer may have to come through this very thread's duty."""
    _relieve(getattr(_current, "token", None))


def _relieve(token: object) -> None:
    if duty := _loans.pop(token, None):
        spawn(duty)


def _watch() -> None:
    seen: set[object] = set()
    while _has_loans.wait():
        for _ in range(QUIET_ROUNDS):
            time.sleep(WATCH_SECONDS)
            for token in seen:
                _relieve(token)
            seen = set(_loans.copy())
        _has_loans.clear()
        if _loans:
            _has_loans.set()
