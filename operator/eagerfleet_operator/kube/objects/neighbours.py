"""What our pods tell the other controllers of a cluster: service meshes and autoscalers. The user's own marks win."""

from eagerfleet_proto.control import ports

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
ISTIO = "sidecar.istio.io/inject"
# These have TLS and tokens of their own, and a mesh's policy may deny the operator's namespace.
_INBOUND = ",".join(map(str, (ports.AGENT, ports.METRICS, ports.HEALTH, ports.CLOSED)))
_OUTBOUND = ",".join(map(str, (ports.COORDINATOR, ports.AGENT, ports.CLOSED)))


def default_labels(*, is_coordinator: bool) -> dict[str, str]:
    """The coordinator speaks only to us, so it stays out of the mesh."""
    return {ISTIO: "false"} if is_coordinator else {}


def default_annotations(*, is_coordinator: bool, has_slot: bool) -> dict[str, str]:
    """Cluster Autoscaler frees no node that has a pod of ours, unless that says that it may."""
    if is_coordinator:
        return {SAFE_TO_EVICT: "true", "linkerd.io/inject": "disabled"}
    return ({} if has_slot else {SAFE_TO_EVICT: "true"}) | {
        "traffic.sidecar.istio.io/excludeInboundPorts": _INBOUND,
        "traffic.sidecar.istio.io/excludeOutboundPorts": _OUTBOUND,
    }
