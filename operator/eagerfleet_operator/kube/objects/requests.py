"""What pods ask of their nodes, added up as a scheduler does. Pure."""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from kubernetes.utils import parse_quantity

Object = dict[str, Any]


def total_requests(pods: Iterable[tuple[Object, int]]) -> dict[str, str]:
    """Of so many pods with each spec. Raises ValueError for an amount that is no quantity."""
    total: Any = Counter()
    for spec, count in pods:
        total.update({name: amount * count for name, amount in _of_pod(spec).items()})
    return {name: f"{Decimal(amount).normalize():f}" for name, amount in sorted(total.items()) if amount}


def _of_pod(spec: Object) -> Any:
    sidecars, peak = Counter[str](), Counter[str]()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            sidecars += _of_container(container)
        else:
            peak |= sidecars + _of_container(container)
    return peak | sum(map(_of_container, spec["containers"]), sidecars)


def _of_container(container: Object) -> Any:
    resources = container.get("resources", {})
    amounts = resources.get("limits", {}) | resources.get("requests", {})
    return Counter({name: parse_quantity(str(amount)) for name, amount in amounts.items()})
