"""How silence on a stream is graded. The coordinator grades agents, and the operator grades the coordinator."""

from eagerfleet_proto.control.membership import HEARTBEATS_PER_TIMEOUT
from eagerfleet_proto.stubs import control_pb2 as pb

# Silence is counted in steps of half a heartbeat, and the first is counted whole. So this is two for certain.
LATE_HEARTBEATS = 2.25
# A busy machine can hold up a sound process for less.
MIN_LATE_SECONDS = 2.0
# Shares of the node timeout. After SUSPECT without a heartbeat, observers knock for KNOCK, then give the node up.
# An agent that is cut off pauses its engine after PAUSE, which has to be shorter than KNOCK.
SUSPECT, PAUSE, KNOCK = 0.25, 0.65, 0.75


def record_seconds(heartbeat: float) -> float:
    """How long a first write waits for the record. An operator that was in touch that lately knows of all data."""
    return heartbeat + 2.0


def is_suspect(silence: float, node_timeout: float) -> bool:
    """Whether to knock at the node of a peer that was last heard `silence` seconds ago."""
    return silence >= SUSPECT * node_timeout


def is_late(silence: float, timeout: float) -> bool:
    """Whether a peer that was last heard `silence` seconds ago has missed two heartbeats."""
    return silence >= max(LATE_HEARTBEATS * timeout / HEARTBEATS_PER_TIMEOUT, MIN_LATE_SECONDS)


def contact_after(silence: float, timeout: float, *, has_stream: bool) -> pb.Contact:
    """The contact with a peer that was last heard `silence` seconds ago."""
    if silence >= timeout:
        return pb.CONTACT_SILENT
    if silence >= timeout / 2:
        return pb.CONTACT_QUIET
    return pb.CONTACT_HEARD if has_stream else pb.CONTACT_AWAITED
