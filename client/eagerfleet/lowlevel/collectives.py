"""Collectives over direct connections, without a coordinator."""

from eagerfleet._errors import CollectiveError, MembershipChanged
from eagerfleet._group.collectives import Array, Collectives
from eagerfleet._group.linking import Credentials, Linker
from eagerfleet._group.mesh import Mesh

__all__ = ["Array", "CollectiveError", "Collectives", "Credentials", "Linker", "MembershipChanged", "Mesh"]
