"""Reaches a Cluster's pods from outside Kubernetes' network, by port-forwarding with the user's kubeconfig."""

import base64
import socket

from eagerfleet._cluster.kube import Kube
from eagerfleet._cluster.loopback import LoopbackPorts
from eagerfleet._errors import Error
from eagerfleet_proto import rpc
from eagerfleet_proto.control import ports


class Tunnel:
    """A named Cluster's client token, and loopback ports that lead to its pods."""

    def __init__(self, name: str, namespace: str | None, context: str | None) -> None:
        self._kube = kube = Kube(name, namespace, context)
        # A wrong name should be reported as a missing Cluster, not as a missing Secret.
        kube.cluster()
        secret = kube.call(kube.core.read_namespaced_secret, f"{name}-token", kube.namespace)
        self.token = base64.b64decode(secret.data["token"]).decode()
        self.coordinator = f"{name}-coordinator:{ports.COORDINATOR}"
        self.ports = LoopbackPorts(self._dial)

    def _dial(self, address: str) -> socket.socket:
        kube, (host, port) = self._kube, rpc.split_address(address)
        if address == self.coordinator:
            pods = kube.pods("eagerfleet.dev/role=coordinator", "status.phase=Running")
        else:
            pods = kube.pods(fields=f"status.podIP={host},status.phase=Running")
        if not pods:
            raise Error(f"no pod is at {address}")
        pod = max(pods, key=lambda each: (not each.metadata.deletion_timestamp, each.metadata.creation_timestamp))
        return kube.port_forward(pod.metadata.name, port)
