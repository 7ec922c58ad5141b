"""Users' own images, here one with no Python and no C library, and TFJobs converted to run in it."""

import json
import os
import subprocess

import eagerfleet as ef
from tests.support.kube import KubeCluster, get, kubectl
from tests.support.local import EAGERFLEET, find_task
from tests.support.waiting import eventually

BUSYBOX = os.environ.get("BUSYBOX_IMAGE")
PROXY = {"name": "proxy", "image": BUSYBOX, "command": ["sleep", "3600"]}


def converted(namespace, replicas, **spec):
    specs = {
        kind: {
            "restartPolicy": "OnFailure",
            "template": {
                "spec": {
                    "containers": [PROXY, {"name": "tensorflow", "image": BUSYBOX, **container}],
                    "terminationGracePeriodSeconds": 2,
                }
            },
        }
        for kind, container in replicas.items()
    }
    job = {
        "apiVersion": "kubeflow.org/v1",
        "kind": "TFJob",
        "metadata": {"name": "test"},
        "spec": {"tfReplicaSpecs": specs, **spec},
    }
    result = subprocess.run(
        [EAGERFLEET, "convert", "-"], input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True
    )
    kubectl("apply", "-f", "-", namespace=namespace, input=result.stdout)
    return KubeCluster(namespace)


def test_a_converted_job_with_a_command_restarts_in_place_and_succeeds_beside_a_sidecar(namespace):
    # The worker gets through once the ps answers on its stable address.
    port = """$(echo "$TF_CONFIG" | sed 's/.*"ps":\\["127.0.0.1:\\([0-9]*\\).*/\\1/')"""
    serve = f"exec nc -ll -p {port} -e echo hello from ps"
    fetch = f"[ -e /once ] || {{ touch /once; exit 1; }}; sleep 5 | nc 127.0.0.1 {port} | grep hello"
    replicas = {"PS": {"command": ["sh", "-c", serve]}, "Worker": {"command": ["sh", "-c"], "args": [fetch]}}
    with converted(namespace, replicas, runPolicy={"cleanPodPolicy": "Running"}) as cluster:
        status = cluster.stored(lambda status: status["phase"] in ("Succeeded", "Failed"))
        assert (status["phase"], status["failures"][0]["reason"]) == ("Succeeded", "Exited")
        eventually(
            lambda: [pod["status"]["phase"] in ("Succeeded", "Failed") for pod in cluster.pods().values()] == [True],
            120,
            pause=0.5,
        )
        assert "[worker/0] hello from ps" in cluster.cli("logs")


def test_a_converted_job_without_a_command_runs_the_entrypoint_and_restarts_as_a_new_pod(namespace):
    def then(script):
        return {"env": [{"name": "THEN", "value": script}]}

    replicas = {"PS": then("sleep 3600"), "Worker": then("until [ -s /code ]; do sleep 0.1; done; exit `cat /code`")}
    with converted(namespace, replicas, runPolicy={"ttlSecondsAfterFinished": 8}) as cluster:

        def exit_with(task, code):
            shell = ("exec", task["pod"], "--", "sh", "-c")
            eventually(lambda: not cluster.kubectl(*shell, "true", check=False).returncode, 120, pause=0.3)
            cluster.kubectl(*shell, f"echo {code} > /code", check=False)  # the container can end under it

        first = cluster.ready()
        assert "entrypoint" in first["jobs"]["worker"]["note"]
        old = find_task(first, "worker/0")
        assert "command" not in get("pod", old["pod"], namespace=namespace)["spec"]["containers"][1]
        assert '"task":{"type":"worker","index":0}' in eventually(
            lambda: cluster.kubectl("logs", old["pod"], check=False).stdout
        )
        exit_with(old, 3)
        second = cluster.recovered(old)
        assert second["failures"][0]["message"] == "its command exited with code 3"
        assert find_task(second, "ps/0")["pod"] == find_task(first, "ps/0")["pod"]
        exit_with(find_task(second, "worker/0"), 0)
        cluster.stored(lambda status: status["phase"] == "Succeeded")
        eventually(lambda: not get("efc", namespace=namespace), 120, pause=0.5)


def test_the_numpy_engine_is_injected_too_and_text_stays_text(namespace):
    printing = {
        "image": BUSYBOX,
        "command": ["sh", "-c", 'echo "$0 $TEXT"; sleep 3600', "$(HOSTNAME)$$"],
        "env": {"TEXT": "$(EAGERFLEET_HOST)"},
    }
    with KubeCluster(namespace, {"ps": {"image": BUSYBOX}, "worker": printing}) as cluster:
        cluster.ready()
        with ef.connect("test", namespace=namespace) as context, context.device("/job:ps/task:0"):
            assert (context.constant(2.0) * 3).numpy() == 6
        eventually(lambda: "[worker/0] $(HOSTNAME)$$ $(EAGERFLEET_HOST)" in cluster.cli("logs", "--task", "worker/0"))
