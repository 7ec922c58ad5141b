"""How silence on a stream is graded. The coordinator grades agents, and the operator grades the coordinator."""

from eagerfleet_proto.stubs import control_pb2 as pb


def contact_after(silence: float, timeout: float, *, has_stream: bool) -> pb.Contact:
    """The contact with a peer that was last heard `silence` seconds ago."""
    if silence >= timeout:
        return pb.CONTACT_SILENT
    if silence >= timeout / 2:
        return pb.CONTACT_QUIET
    return pb.CONTACT_HEARD if has_stream else pb.CONTACT_AWAITED
