"""Finds out why a scheduled pod does not start, where the kubelet says so only in its Events."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

from eagerfleet_operator.kube.api import Api, ApiError, path_of
from eagerfleet_operator.kube.pod_cache import PodCache
from eagerfleet_operator.state.observed import Pod
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_runtime.timing import Backoff

# The API server looks at all of a namespace's Events for each such list, so they are few.
FIRST_SECONDS, LONGEST_SECONDS, PODS_PER_LOOK = 3.0, 15.0, 3
# These pass, or the pod's status tells them better.
IGNORED = (
    *("DNSConfigForming", "FailedScheduling", "MissingClusterDNS", "Unhealthy"),
    *("BackOff", "ErrImageNeverPull", "Failed", "FailedToRetrieveImagePullSecret", "InspectFailed"),
)


class PodEvents:
    """Reads the warnings of pods that have a node, and have neither started nor said why at two looks in a row."""

    def __init__(self, api: Api, namespace: str, cache: PodCache, changed: asyncio.Event) -> None:
        self._api = api
        self._path = path_of("v1", "events", namespace)
        self._cache = cache
        self._changed = changed
        self._causes: dict[str, Cause] = {}

    def pods(self) -> Mapping[str, Pod]:
        """Those of the cache, with these warnings as obstacles."""
        pods = self._cache.pods
        known = {name: cause for name, cause in self._causes.items() if name in pods and _is_stalled(pods[name])}
        return pods | {name: replace(pods[name], obstacle=cause) for name, cause in known.items()} if known else pods

    async def run(self) -> NoReturn:
        """Looks until it is cancelled."""
        backoff, earlier = Backoff(FIRST_SECONDS, LONGEST_SECONDS), set[str]()
        while True:
            await asyncio.sleep(backoff.next() if earlier else FIRST_SECONDS)
            stalled = [name for name, pod in self._cache.pods.items() if _is_stalled(pod)]
            self._causes = {name: self._causes[name] for name in stalled if name in self._causes}
            # Those without a known cause first, so that each gets its turn.
            for name in sorted(earlier.intersection(stalled), key=self._causes.__contains__)[:PODS_PER_LOOK]:
                with contextlib.suppress(ApiError):
                    await self._look(name)
            if not earlier.issuperset(stalled):
                backoff.reset()
            earlier = set(stalled)

    async def _look(self, name: str) -> None:
        listed = await self._api.list(self._path, fieldSelector=f"involvedObject.name={name},type=Warning")
        events = [each for each in listed["items"] if each.get("reason") not in IGNORED]
        if events:
            latest = max(events, key=lambda each: int(each["metadata"]["resourceVersion"]))
            cause = Cause(Reason.POD_SETUP, f"{latest.get('reason')}: {latest.get('message', '')}")
            if self._causes.get(name) != cause:
                self._causes[name] = cause
                self._changed.set()


def _is_stalled(pod: Pod) -> bool:
    return bool(pod.node) and pod.running_since is None and not (pod.obstacle or pod.ending or pod.eviction)
