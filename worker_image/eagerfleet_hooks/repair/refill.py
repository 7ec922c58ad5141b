"""Gives the successor of a lost `ps` all that it had."""

from __future__ import annotations

from typing import Any

from eagerfleet_hooks.repair import transfer
from eagerfleet_hooks.repair.hosts import Host
from eagerfleet_hooks.repair.shards import Resource, Shard


class NoCopyError(Exception):
    """The script has to start from its own checkpoint. The text says why."""


def refill(shard: Shard, host: Host) -> None:
    """Makes each resource again on `host`. The script's handles lead there only once all are whole."""
    resources = list(shard.resources.values())
    sources = _sources(shard, resources)
    handles = {each: transfer.make_again(each, host) for each in resources}
    for holder in set(sources.values()):
        _fetch([each for each in sources if sources[each] is holder], holder, handles, host)
    for resource, handle in handles.items():
        if resource.remembered is not None:
            transfer.assign(handle, resource.remembered)
    for resource, handle in handles.items():
        resource.refilled = handle
        for holder, copy in resource.copies.items():
            copy.is_in_step = holder is sources.get(resource) and transfer.tracks_rows(resource, host)


def _sources(shard: Shard, resources: list[Resource]) -> dict[Resource, Host]:
    if shard.trouble:
        raise NoCopyError(shard.trouble)
    sources = {}
    for resource in resources:
        if not resource.is_variable and not resource.is_table:
            raise NoCopyError(f"{shard.name} had a resource that cannot be copied, made by {resource.op}")
        if source := resource.source():
            sources[resource] = source
        elif resource.version and resource.remembered is None:
            is_lost = any(copy.version == resource.version for copy in resource.copies.values())
            why = "the task that held it was lost too" if is_lost else "it was lost before one had been made"
            raise NoCopyError(f"there is no whole copy of {shard.name}: {why}")
    return sources


def _fetch(resources: list[Resource], holder: Host, handles: dict[Resource, Any], host: Host) -> None:
    whole = [each for each in resources if each.is_variable and not transfer.goes_by_rows(each, host)]
    for piece in transfer.pieces(whole):
        copies = [each.copies[holder].content for each in piece]
        transfer.copy_whole(piece, copies, [handles[each] for each in piece], holder)
    for resource in resources:
        copy, handle = resource.copies[holder].content, handles[resource]
        if resource.is_table:
            transfer.import_table(handle, copy)
        elif transfer.goes_by_rows(resource, host):
            transfer.make_room(resource, handle)
            for span in transfer.spans(resource):
                transfer.copy_rows(resource, copy, handle, span)
            if transfer.tracks_rows(resource, host):
                transfer.take_changed_rows(handle)
