"""Which members belong, and how long each has been unheard. No I/O, and no clock of its own."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass

from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.contact import contact_after, is_late, is_suspect
from eagerfleet_proto.stubs import control_pb2 as pb


@dataclass
class _Entry:
    report: pb.AgentReport | None = None
    # Stands for the member's latest stream, while that is open.
    stream: object = None
    silence: float = 0.0
    contact: pb.Contact = pb.CONTACT_AWAITED
    is_late: bool = False
    is_suspect: bool = False


class Presence:
    """Each member's latest report and how long it has been silent, from which the operator judges its health."""

    def __init__(self) -> None:
        self.admitted: frozenset[str] = frozenset()
        self._next_serial = 0
        self._entries: defaultdict[str, _Entry] = defaultdict(_Entry)
        self._changed: set[str] = set()

    @property
    def has_news(self) -> bool:
        """Whether `take_news` has a change to report."""
        return bool(self._changed)

    def count(self, contact: pb.Contact) -> int:
        """The number of members in that state of contact."""
        return sum(entry.contact == contact for entry in list(self._entries.values()))

    def hosts(self, apart_from: Container[str]) -> set[str]:
        """The IP addresses that members have reported."""
        reports = (entry.report for member, entry in self._entries.items() if member not in apart_from)
        return {rpc.split_address(report.agent_address)[0] for report in reports if report}

    def admit(self, roster: pb.Roster) -> None:
        """Takes the operator's list of members, and forgets those that it has removed."""
        members = frozenset(roster.members)
        for member in members - self.admitted:
            self._entries.setdefault(member, _Entry())
            self._changed.add(member)
        self.admitted, self._next_serial = members, roster.next_serial
        for member in [member for member in self._entries if self.is_fenced(member)]:
            del self._entries[member]
            self._changed.discard(member)

    def is_fenced(self, member: str) -> bool:
        """Whether the operator has removed the member. One that is newer than the roster is not fenced."""
        return member not in self.admitted and tokens.serial_of(member) < self._next_serial

    def hear(self, member: str, report: pb.AgentReport, stream: object) -> None:
        """A stream's first report must be a whole one, and makes it the member's latest stream."""
        if self.is_fenced(member):
            return
        entry = self._entries[member]
        if report.agent_address:
            entry.report, entry.stream = report, stream
            self._changed.add(member)
        if entry.stream is stream:
            entry.silence = 0.0
            self._set_contact(member, pb.CONTACT_HEARD, late=False, suspect=False)

    def hang_up(self, member: str, stream: object) -> None:
        """Notes that a stream has ended, unless the member has opened a newer one."""
        if (entry := self._entries.get(member)) and entry.stream is stream:
            entry.stream = None
            if entry.contact == pb.CONTACT_HEARD:
                self._set_contact(member, pb.CONTACT_AWAITED, late=entry.is_late, suspect=entry.is_suspect)

    def pass_time(self, seconds: float, timeout: float, node_timeout: float) -> None:
        """Adds `seconds` to every member's silence, and judges that against the two timeouts."""
        for member, entry in self._entries.items():
            entry.silence += seconds
            contact = contact_after(entry.silence, timeout, has_stream=entry.stream is not None)
            self._set_contact(
                member, contact, late=is_late(entry.silence, timeout), suspect=is_suspect(entry.silence, node_timeout)
            )

    def take_news(self, *, everything: bool = False) -> list[pb.Sighting]:
        """The members that changed since the last call, or with `everything` all of them."""
        members = self.admitted if everything else self._changed & self.admitted
        self._changed = set()
        entries = ((member, self._entries[member]) for member in members)
        return [
            pb.Sighting(
                member=member,
                contact=entry.contact,
                report=entry.report,
                is_late=entry.is_late,
                is_suspect=entry.is_suspect,
            )
            for member, entry in entries
        ]

    def _set_contact(self, member: str, contact: pb.Contact, *, late: bool, suspect: bool) -> None:
        entry = self._entries[member]
        if (entry.contact, entry.is_late, entry.is_suspect) != (contact, late, suspect):
            entry.contact, entry.is_late, entry.is_suspect = contact, late, suspect
            self._changed.add(member)
