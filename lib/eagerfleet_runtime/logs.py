"""One log format for all our processes: text, or JSON if EAGERFLEET_LOG_FORMAT says so."""

import functools
import json
import logging
import os
from datetime import UTC, datetime

from eagerfleet_proto.control import variables
from eagerfleet_runtime.outlet import Outlet

# How long a process that is exiting waits for the reader of its log.
FLUSH_SECONDS = 2.0


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            standard_error().offer(self.format(record))
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        standard_error().flush(FLUSH_SECONDS)


@functools.cache
def standard_error() -> Outlet:
    """Where the log goes. Other output that shares it stays in order with the log."""
    return Outlet(2)


def is_json() -> bool:
    """Whether the user has asked for JSON."""
    return os.environ.get(variables.LOG_FORMAT) == "json"


def configure() -> None:
    """Sets up this process's log. Logging then never blocks, so a paused reader stops no heartbeat."""
    standard_error()
    handler = _Handler()
    text = logging.Formatter("%(asctime)s.%(msecs)03d %(levelname)s %(message)s", "%H:%M:%S")
    handler.setFormatter(_JsonFormatter() if is_json() else text)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
