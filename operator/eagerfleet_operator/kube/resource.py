"""One Cluster resource, as last seen."""

import asyncio

from eagerfleet_operator.kube.api import Object, path_of
from eagerfleet_operator.kube.objects.owner import Owner
from eagerfleet_operator.spec.model import API_VERSION, PLURAL


class Resource:
    """The newest version of a Cluster that watches, lists and our own writes have shown."""

    def __init__(self, first: Object) -> None:
        self.latest = first
        self.owner = Owner.of(first)
        self.path = path_of(API_VERSION, PLURAL, self.owner.namespace, self.owner.name)
        self.is_edited = asyncio.Event()
        # Its labels, its record or its Workload have changed.
        self.has_queue_news = asyncio.Event()

    def __str__(self) -> str:
        return f"{self.owner.namespace}/{self.owner.name}"

    @property
    def generation(self) -> int:
        """The number of the latest edit of its spec."""
        return int(self.latest["metadata"]["generation"])

    def offer(self, found: Object) -> None:
        """Takes in a version, unless it is of an earlier generation."""
        generation = found["metadata"]["generation"]
        if generation > self.generation:
            self.is_edited.set()
        if generation >= self.generation:
            if found["metadata"].get("labels") != self.latest["metadata"].get("labels"):
                self.has_queue_news.set()
            self.latest, self.owner = found, Owner.of(found)
