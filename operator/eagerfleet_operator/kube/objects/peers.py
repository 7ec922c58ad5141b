"""Reads the peers of a NetworkPolicy. Pure."""

import ipaddress
from typing import Any

Object = dict[str, Any]

NAMESPACE_NAME = "kubernetes.io/metadata.name"
_FORMS = {"In": "{key} in ({values})", "NotIn": "{key} notin ({values})", "Exists": "{key}", "DoesNotExist": "!{key}"}


def selector_text(selector: Object | None) -> str:
    """A label selector, as a list call takes it."""
    selector = selector or {}
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for each in selector.get("matchExpressions") or ():
        terms.append(_FORMS[each["operator"]].format(key=each["key"], values=",".join(each.get("values") or ())))
    return ",".join(terms)


def named_namespace(selector: Object) -> str | None:
    """The one namespace that a selector picks by its name alone. Finding that needs no right to list namespaces."""
    labels = selector.get("matchLabels") or {}
    return (
        labels[NAMESPACE_NAME] if labels.keys() == {NAMESPACE_NAME} and not selector.get("matchExpressions") else None
    )


def block_networks(block: Object) -> list[str]:
    """An `ipBlock` without its exceptions."""
    networks: list[Any] = [ipaddress.ip_network(block["cidr"], strict=False)]
    for text in block.get("except") or ():
        hole: Any = ipaddress.ip_network(text, strict=False)
        parts = [each.address_exclude(hole) if hole.subnet_of(each) else [each] for each in networks]
        networks = [each for part in parts for each in part if not each.subnet_of(hole)]
    return [str(each) for each in networks]


def pod_addresses(pod: Object) -> list[str]:
    """None for a pod that has ended, since another may have them by now."""
    status = pod.get("status", {})
    return [] if status.get("phase") in ("Succeeded", "Failed") else [each["ip"] for each in status.get("podIPs", ())]
