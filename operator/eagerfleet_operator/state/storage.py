"""The record as it is stored: gzipped JSON with the number of its format."""

import gzip
import json
import zlib

from pydantic import TypeAdapter

from eagerfleet_operator.state.migration import from_format_1
from eagerfleet_operator.state.record import Record

FORMAT = 2
RECORD_KEY = "record.json.gz"
# Each turns one format into the next.
MIGRATIONS = {1: from_format_1}

_ADAPTER = TypeAdapter(Record)


class UnreadableRecordError(Exception):
    """The stored record is damaged, or was written by a later release."""


def record_name(cluster: str) -> str:
    """The name of the Cluster's ConfigMap."""
    return f"{cluster}-membership"


def pack(record: Record) -> bytes:
    """The bytes to store. They are compressed, since 4,096 slots must fit into a ConfigMap."""
    body = _ADAPTER.dump_json(record, by_alias=True, exclude_none=True)
    return gzip.compress(b'{"format":%d,"record":%s}' % (FORMAT, body), compresslevel=1, mtime=0)


def unpack(data: bytes) -> Record:
    """Reads a record of this format or any earlier one."""
    try:
        stored = json.loads(gzip.decompress(data))
        if stored["format"] not in (*MIGRATIONS, FORMAT):
            raise UnreadableRecordError(f"the record has format {stored['format']}; this operator reads up to {FORMAT}")
        document = stored["record"]
        for older in range(stored["format"], FORMAT):
            document = MIGRATIONS[older](document)
        return _ADAPTER.validate_python(document)
    except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, zlib.error) as error:
        raise UnreadableRecordError(f"the record is damaged: {' '.join(str(error).split())[:200]}") from None
