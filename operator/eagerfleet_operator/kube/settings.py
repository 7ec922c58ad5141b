"""How one operator is set up."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The options of `eagerfleet operator`."""

    image: str
    own_namespace: str
    # Empty for all.
    namespaces: tuple[str, ...] = ()
    lease: str = "eagerfleet"
    port: int = 8080
    # The node that it runs on, if it runs in a pod.
    node: str = ""
    # What announces a node's end.
    notice_taints: tuple[str, ...] = ()
    notice_conditions: tuple[str, ...] = ()
