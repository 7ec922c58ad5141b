"""What one task accepts. Past a limit, the answer is RESOURCE_EXHAUSTED."""

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.tensorflow import eager_rpc

CONTEXTS = 4096
CONNECTIONS = 8192
CONNECTIONS_TO_PEER = 64
CALLS_PER_CONNECTION = 16384
AWAITED_REPLIES = 4096
MESSAGE_BYTES = eager_rpc.MAX_MESSAGE_BYTES
CALL_DEPTH = 64
OUTPUTS_PER_NODE = 1 << 16


def exceeded(limit: int, what: str) -> StatusError:
    """The error for a request that goes past one of these limits."""
    return StatusError(Code.RESOURCE_EXHAUSTED, f"A `numpy` task allows at most {limit:,} {what}")
