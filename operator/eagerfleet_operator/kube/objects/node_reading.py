"""Reads a node's notice: the taint or condition that announces its end. Pure."""

from collections.abc import Sequence
from typing import Any

Object = dict[str, Any]


def notice_of(node: Object, taints: Sequence[str], conditions: Sequence[str]) -> str | None:
    """The notice, in words. Each of `conditions` is TYPE, or TYPE=TEXT for one whose message has that text."""
    for taint in node.get("spec", {}).get("taints") or ():
        if taint["key"] in taints:
            return f"the taint {taint['key']}"
    wanted = [each.partition("=") for each in conditions]
    for condition in node.get("status", {}).get("conditions") or ():
        texts = [text for kind, _, text in wanted if kind == condition["type"]]
        if condition["status"] == "True" and any(text in condition.get("message", "") for text in texts):
            return f"the condition {condition['type']}"
    return None
