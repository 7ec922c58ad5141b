"""What the record remembers of a Cluster's keys and variables, so that their loss cannot pass for a fresh start."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from eagerfleet_proto.stubs import control_pb2 as pb

MAX_SHOWN_CHARACTERS = 80


@dataclass(frozen=True, slots=True)
class Ledger:
    """The coordinator's latest word on which data exists and which is lost. control.proto describes the fields."""

    has_keys: bool = False
    has_variables: bool = False
    are_keys_lost: bool = False
    are_names_lost: bool = False
    lost_variables: tuple[str, ...] = ()
    resets: int = 0
    may_have_keys: bool = False
    may_have_variables: bool = False

    @classmethod
    def of(cls, message: pb.Ledger) -> Self:
        """Reads the coordinator's message."""
        values: dict[str, Any] = {field.name: getattr(message, field.name) for field in fields(cls)}
        values["lost_variables"] = tuple(message.lost_variables)
        return cls(**values)

    def to_message(self) -> pb.Ledger:
        """As the coordinator is sent it."""
        return pb.Ledger(**asdict(self))

    def doubted(self) -> Self:
        """After the loss of a coordinator whose last word may not have reached us."""
        return replace(self, may_have_keys=not self.has_keys, may_have_variables=not self.has_variables)

    def without_keys(self) -> Self:
        """After the keys were dropped on purpose."""
        return replace(self, has_keys=False, are_keys_lost=False, may_have_keys=False)

    @property
    def losses(self) -> str:
        """What is lost and has not been reset, in words. Empty if nothing is."""
        lost = ["the keys"] if self.are_keys_lost else []
        lost += ["the list of variables with copies"] if self.are_names_lost else []
        lost += [f"the variable {name[:MAX_SHOWN_CHARACTERS]}" for name in self.lost_variables]
        return ", ".join(lost)
