"""The socket on which a program tells its agent about itself. Each datagram is one JSON object."""

HAS_STATE = "hasState"
STEP = "step"
MAX_DATAGRAM_BYTES = 4096


def address_of(member: str) -> str:
    """An abstract name, so that it needs no writable folder, and reaches a sidecar too."""
    return f"\0eagerfleet-{member}"
