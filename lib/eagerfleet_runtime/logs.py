"""One log format for all our processes: text, or JSON if EAGERFLEET_LOG_FORMAT says so."""

import json
import logging
import os
from datetime import UTC, datetime

VARIABLE = "EAGERFLEET_LOG_FORMAT"


class JsonFormatter(logging.Formatter):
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


def is_json() -> bool:
    return os.environ.get(VARIABLE) == "json"


def configure() -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s.%(msecs)03d %(levelname)s %(message)s", "%H:%M:%S")
    handler.setFormatter(JsonFormatter() if is_json() else text)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
