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
# They tell tools to manage or prune the object that bears them, so they stay on the Cluster.
NOT_PASSED_ON = (
    *(f"{GROUP}/", "kubectl.kubernetes.io/", "applyset.kubernetes.io/", "app.kubernetes.io/managed-by"),
    *("meta.helm.sh/", "helm.sh/", "argocd.argoproj.io/", "kustomize.toolkit.fluxcd.io/"),
)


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
            {key: value for key, value in (metadata.get(kind) or {}).items() if not key.startswith(NOT_PASSED_ON)}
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
