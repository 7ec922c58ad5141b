"""Reaching a Cluster's coordinator, and the operator behind it."""

from eagerfleet._cluster.control import ask
from eagerfleet._cluster.endpoint import Endpoint, find_endpoint
from eagerfleet._cluster.follower import Follower
from eagerfleet._coordination.client import DEFAULT_TIMEOUT

__all__ = ["DEFAULT_TIMEOUT", "Endpoint", "Follower", "ask", "find_endpoint"]
