"""Hands a container's startup and liveness probes over to its agent. Pure."""

from typing import Any

from eagerfleet_proto.stubs.control_pb2 import Probe

Object = dict[str, Any]


def take_probes(container: Object) -> list[Probe]:
    """Removes them from the container. One that makes no sense stays, so that the API server refuses it."""
    probes = []
    for field in ("startupProbe", "livenessProbe"):
        if field in container:
            try:
                probes.append(_probe(container[field], container, is_startup=field == "startupProbe"))
            except (LookupError, TypeError, ValueError, AttributeError):
                continue
            del container[field]
    return probes


def _probe(given: Object, container: Object, *, is_startup: bool) -> Probe:
    probe = Probe(
        is_startup=is_startup,
        delay=given.get("initialDelaySeconds", 0),
        period=given.get("periodSeconds") or 10,
        timeout=given.get("timeoutSeconds") or 1,
        failures=given.get("failureThreshold") or 3,
    )
    (field,) = given.keys() & {"exec", "tcpSocket", "grpc", "httpGet"}
    handler = given[field]
    probe.kind = {"tcpSocket": "tcp", "httpGet": handler.get("scheme", "HTTP").lower()}.get(field, field)
    if field == "exec":
        first, *rest = handler["command"]
        probe.command.extend([first, *rest])
        return probe
    named = {each.get("name"): each["containerPort"] for each in container.get("ports", ())}
    probe.port = named.get(handler["port"], handler["port"])
    probe.host, probe.path = handler.get("host", ""), handler.get("path") or handler.get("service") or ""
    probe.headers.update({each["name"]: each["value"] for each in handler.get("httpHeaders", ())})
    return probe
