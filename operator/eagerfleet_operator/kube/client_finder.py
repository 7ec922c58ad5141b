"""Finds the addresses of the pods that a user lets reach a Cluster's tasks, since not every network enforces that."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NoReturn

from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.objects import peers
from eagerfleet_operator.kube.objects.owner import CLIENT, Owner
from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_runtime.timing import Deadline

POLL_SECONDS = 2.0
# A list that takes long is repeated so much less often, since a selector can match every pod there is.
PAUSE_PER_SECOND_TAKEN = 20
MAX_POLL_SECONDS = 30.0


class SharedLists:
    """Recent lists, so that any number of Clusters with the same selector cost one call."""

    def __init__(self, api: Api, *, is_confined: bool) -> None:
        # The operator may list pods only namespace by namespace.
        self.is_confined = is_confined
        self._api = api
        self._found: dict[tuple[str, str], tuple[Deadline, list[Object]]] = {}
        self._turns: defaultdict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def list(self, plural: str, namespace: str | None, selector: str) -> list[Object]:
        """The core objects that match, as of a moment ago."""
        key = (path_of("v1", plural, namespace), selector)
        async with self._turns[key]:
            if key not in self._found or self._found[key][0].has_passed:
                began = time.monotonic()
                # Version 0 is answered from the API server's cache.
                items = (await self._api.list(key[0], labelSelector=selector, resourceVersion="0"))["items"]
                pause = min(max(POLL_SECONDS, PAUSE_PER_SECOND_TAKEN * (time.monotonic() - began)), MAX_POLL_SECONDS)
                self._forget_old()
                self._found[key] = (Deadline(pause), items)
            return self._found[key][1]

    def _forget_old(self) -> None:
        for key in [key for key, (expiry, _) in self._found.items() if expiry.has_passed]:
            if not self._turns[key].locked():
                del self._found[key], self._turns[key]


class ClientFinder:
    """Keeps `networks` up to date for one Cluster."""

    def __init__(self, lists: SharedLists, owner: Owner, spec: Callable[[], Spec], changed: asyncio.Event) -> None:
        self.networks: list[str] = []
        # Why some peer is not admitted.
        self.trouble: Cause | None = None
        self._lists = lists
        self._owner = owner
        self._spec = spec
        self._changed = changed

    async def run(self) -> NoReturn:
        """Looks again and again."""
        while True:
            await self.look()
            await asyncio.sleep(POLL_SECONDS / 2)

    async def look(self) -> None:
        """Looks once. While the API server does not answer, what was found last stays."""
        policy, trouble = self._spec().network_policy, None
        try:
            found = await self._labelled()
        except ApiError:
            return
        for number, peer in enumerate((policy and policy.clients) or ()):
            try:
                found += await self._networks_of(peer)
            except (ApiError, LookupError, ValueError, TypeError, AttributeError) as error:
                if isinstance(error, ApiError) and error.cause.reason is Reason.API_UNAVAILABLE:
                    return
                trouble = Cause(Reason.CLIENTS_UNKNOWN, f"networkPolicy.clients[{number}] is not admitted: {error}")
        if (networks := sorted(set(found)), trouble) != (self.networks, self.trouble):
            self.networks, self.trouble = networks, trouble
            self._changed.set()

    async def _labelled(self) -> list[str]:
        owner = self._owner
        pods = await self._lists.list("pods", owner.namespace if self._lists.is_confined else None, CLIENT)
        wanted = (owner.namespace, owner.name)
        own = (each for each in pods if (each["metadata"]["namespace"], each["metadata"]["labels"][CLIENT]) == wanted)
        return [address for pod in own for address in peers.pod_addresses(pod)]

    async def _networks_of(self, peer: Object) -> list[str]:
        if block := peer.get("ipBlock"):
            return peers.block_networks(block)
        selector, among = peers.selector_text(peer.get("podSelector")), peer.get("namespaceSelector")
        if namespace := self._owner.namespace if among is None else peers.named_namespace(among):
            pods = await self._lists.list("pods", namespace, selector)
        else:
            namespaces = await self._lists.list("namespaces", None, peers.selector_text(among))
            names = {each["metadata"]["name"] for each in namespaces}
            pods = await self._lists.list("pods", None, selector)
            pods = [each for each in pods if each["metadata"]["namespace"] in names]
        return [address for pod in pods for address in peers.pod_addresses(pod)]
