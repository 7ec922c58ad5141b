"""Knows which nodes are about to go, for all Clusters of one operator."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.objects.node_reading import notice_of
from eagerfleet_operator.kube.settings import Settings
from eagerfleet_operator.kube.watching import watch_nodes
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_runtime.timing import Backoff

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 30.0
UNREADABLE = Cause(
    Reason.NODES_UNREADABLE,
    "the operator may not list and watch nodes, so tasks leave a node only when they are evicted",
)
NONE_NAMED = Cause(Reason.UNNEEDED, "the operator is given no taint or condition to look for")


class Notices:
    """Watches nodes, if the operator may."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self.by_node: dict[str, str] = {}
        # Why no notice can be seen.
        self.trouble = None if settings.notice_taints or settings.notice_conditions else NONE_NAMED
        self._api = api
        self._settings = settings

    async def serve(self, on_change: Callable[[], None], take_signals: Callable[[], None]) -> NoReturn:
        """Runs until it is cancelled."""

        def on_node(node: Object, is_gone: bool) -> None:
            name, settings = node["metadata"]["name"], self._settings
            notice = None if is_gone else notice_of(node, settings.notice_taints, settings.notice_conditions)
            if notice != self.by_node.pop(name, None):
                on_change()
            if notice:
                self.by_node[name] = notice

        backoff = Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
        while True:
            try:
                if self.trouble is not NONE_NAMED and await self._check_access(on_change):
                    backoff.reset()
                    await watch_nodes(on_node, take_signals)
            except Exception as error:
                log.warning("the watch of nodes has failed: %r", error)
            await asyncio.sleep(backoff.next())

    async def _check_access(self, on_change: Callable[[], None]) -> bool:
        trouble = None
        try:
            # A new watch does not tell which nodes were deleted in the meantime.
            listed = await self._api.list(path_of("v1", "nodes", None))
            names = {each["metadata"]["name"] for each in listed["items"]}
            self.by_node = {name: notice for name, notice in self.by_node.items() if name in names}
        except ApiError as error:
            if error.status != 403:
                raise
            trouble = UNREADABLE
            # Nobody would tell us when one of these is withdrawn.
            self.by_node.clear()
        if trouble != self.trouble:
            self.trouble = trouble
            on_change()
            if trouble:
                log.warning("%s. %s", trouble.message, trouble.reason.advice)
        return not trouble
