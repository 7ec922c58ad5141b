"""The Cluster as the owner of other objects, and the labels that they bear."""

from dataclasses import dataclass, field
from typing import Any

from eagerfleet_operator.spec.model import API_VERSION, GROUP

CLUSTER = f"{GROUP}/cluster"
UID = f"{GROUP}/uid"
ROLE = f"{GROUP}/role"
JOB = f"{GROUP}/job"
INDEX = f"{GROUP}/index"
CLIENT = f"{GROUP}/client"
KUEUE = "kueue.x-k8s.io"
QUEUE = f"{KUEUE}/queue-name"
# These tell a deployment tool to track or prune the object that bears them, so they stay on the Cluster.
TRACKING_KEYS = ("app.kubernetes.io/instance", "app.kubernetes.io/managed-by")
# The same goes for every key in these domains, and in those below them.
TRACKING_DOMAINS = (
    *(GROUP, KUEUE, "kubectl.kubernetes.io", "applyset.kubernetes.io", "config.kubernetes.io", "config.k8s.io"),
    *("helm.sh", "argocd.argoproj.io", "fluxcd.io", "kapp.k14s.io", "kpt.dev", "cli-utils.sigs.k8s.io"),
    *("configmanagement.gke.io", "configsync.gke.io", "fleet.cattle.io", "objectset.rio.cattle.io"),
    *("kluctl.io", "pulumi.com", "skaffold.dev", "spinnaker.io", "tanka.dev", "werf.io"),
)


def _is_passed_on(key: str) -> bool:
    domain = f".{key.rpartition('/')[0]}"
    return key not in TRACKING_KEYS and not any(domain.endswith(f".{each}") for each in TRACKING_DOMAINS)


def job_label(job: str) -> str:
    """A job's name as the value of a label, which cannot end in an underscore."""
    return job.rstrip("_")


def owner_uid(metadata: dict[str, Any]) -> str | None:
    """The UID of an object's controlling owner."""
    return next((str(each["uid"]) for each in metadata.get("ownerReferences") or () if each.get("controller")), None)


@dataclass(frozen=True)
class Owner:
    """A Cluster's identity, with the labels and annotations that it passes on to its pods."""

    namespace: str
    name: str
    uid: str
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, resource: dict[str, Any]) -> "Owner":
        """From the Cluster resource."""
        metadata = resource["metadata"]
        labels, annotations = (
            {key: value for key, value in (metadata.get(kind) or {}).items() if _is_passed_on(key)}
            for kind in ("labels", "annotations")
        )
        return cls(metadata["namespace"], metadata["name"], metadata["uid"], labels, annotations)

    @property
    def reference(self) -> dict[str, Any]:
        """How an Event or an owner reference names the Cluster."""
        return {"apiVersion": API_VERSION, "kind": "Cluster", "name": self.name, "uid": self.uid}

    def selector(self, role: str | None = None) -> dict[str, str]:
        """The labels that select the Cluster's objects, or its pods of one role."""
        return {CLUSTER: self.name, UID: self.uid} | ({ROLE: role} if role else {})

    def metadata(self, name: str) -> dict[str, Any]:
        """The metadata of an object that the Cluster owns."""
        owners = [self.reference | {"controller": True}]
        return {"name": name, "namespace": self.namespace, "labels": self.selector(), "ownerReferences": owners}

    def owns(self, found: dict[str, Any]) -> bool:
        """Whether the Cluster is the object's controlling owner."""
        return owner_uid(found["metadata"]) == self.uid
