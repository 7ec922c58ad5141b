"""The API server, with the user's kubeconfig. It stands apart because the Kubernetes library is slow to import."""

from eagerfleet._cluster.kube import REQUEST_SECONDS, Kube

__all__ = ["REQUEST_SECONDS", "Kube"]
