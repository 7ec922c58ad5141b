"""What only a PyTorchJob has."""

from typing import Any

from eagerfleet_operator.spec.model import task_container
from eagerfleet_operator.tfjob.fields import Fields
from eagerfleet_operator.tfjob.policies import Jobs

_RENDEZVOUS = ("rdzvBackend", "rdzvHost", "rdzvPort", "rdzvId", "rdzvConf", "standalone")
_PROCESSES = "PET_NPROC_PER_NODE"


def convert_pytorch(spec: Fields, jobs: Jobs) -> dict[str, Any]:
    """Adds to the jobs, and returns fields of the Cluster's spec."""
    elastic = spec.inner("elasticPolicy")
    # A PyTorchJob starts its command once in each pod, and leaves it to torchrun to read this.
    older = elastic.count("nProcPerNode")
    processes = spec.take("nprocPerNode", str) or str(older or "auto")
    for job in jobs.values():
        variables = task_container(job["template"]).get("env")
        if not isinstance(variables, list) or not any(
            isinstance(each, dict) and each.get("name") == _PROCESSES for each in variables
        ):
            job["env"] = {_PROCESSES: processes}
    _size(elastic, jobs.get("worker"))
    for key in _RENDEZVOUS:
        elastic.drop(key, "the operator gives each attempt its ranks")
    elastic.drop("maxRestarts", "the Cluster's `backoffLimit` bounds restarts")
    elastic.drop("metrics", "point a HorizontalPodAutoscaler at the Cluster")
    return {"framework": "pytorch"}


def _size(elastic: Fields, worker: dict[str, Any] | None) -> None:
    if not worker or not ("command" in worker or task_container(worker["template"]).get("command")):
        elastic.drop("minReplicas", "it needs workers with a command")
    elif fewest := elastic.count("minReplicas"):
        worker["replicas"] = max(worker["replicas"], fewest)
        worker["minReplicas"] = fewest
    if elastic.count("maxReplicas") not in (None, worker and worker["replicas"]):
        elastic.warn("maxReplicas", "dropped: the job grows up to its `replicas`, which `kubectl scale` changes")
