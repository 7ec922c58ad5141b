import copy
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eagerfleet_operator.spec.documents import BadInputError, parse_documents
from eagerfleet_operator.tfjob import convert_job, to_yaml
from tests.support.local import EAGERFLEET

TEMPLATE = {"spec": {"containers": [{"name": "tensorflow", "image": "trainer:1", "command": ["python", "train.py"]}]}}


def replica(replicas=1, pod=None, policy="OnFailure", **container):
    template = copy.deepcopy(TEMPLATE)
    template["spec"] |= pod or {}
    template["spec"]["containers"][0] |= container
    return {"replicas": replicas, "restartPolicy": policy, "template": template}


def tfjob(types=None, metadata=None, version="v1", **spec):
    spec = {"tfReplicaSpecs": {"Worker": replica(2)} if types is None else types} | spec
    metadata = {"name": "train"} | (metadata or {})
    return {"apiVersion": f"kubeflow.org/{version}", "kind": "TFJob", "metadata": metadata, "spec": spec}


def spec_of(document):
    return convert_job(document).cluster["spec"]


def eagerfleet(*arguments, stdin):
    return subprocess.run([EAGERFLEET, *arguments], input=stdin, capture_output=True, text=True, timeout=300)


def test_a_template_is_kept_whole_but_for_its_command():
    pod = {"volumes": [{"name": "data", "emptyDir": {}}], "aFieldOfTomorrow": {"x": 1}}
    worker = replica(2, pod, args=["--rate", "$HOME"], env=[{"name": "A", "valueFrom": {"fieldRef": {}}}])
    worker["template"]["spec"]["containers"].insert(0, {"name": "proxy", "image": "proxy:1", "command": ["proxy"]})
    original = copy.deepcopy(worker)
    conversion = convert_job(tfjob({"Worker": worker}))
    job = conversion.cluster["spec"]["jobs"]["worker"]
    assert (job["command"], conversion.warnings, worker) == (["python", "train.py", "--rate", "$HOME"], [], original)
    own = original["template"]["spec"]["containers"][1]
    del own["command"], own["args"]
    assert job["template"] == original["template"]


@pytest.mark.parametrize("container", [{"args": ["$(RATE)"]}, {"args": ["$$"]}, {"command": None, "args": ["-v"]}])
def test_a_command_that_kubernetes_completes_stays_in_the_template(container):
    worker = replica(2, **container)
    job = spec_of(tfjob({"Worker": worker}))["jobs"]["worker"]
    assert job == {"replicas": 2, "engine": "command", "template": worker["template"]}


@pytest.mark.parametrize(
    ("sizes", "spec", "scope"),
    [
        ({"Worker": 2}, {}, "Cluster"),
        ({"MASTER": 1, "worker": 1}, {}, "Cluster"),
        ({"Worker": 2, "PS": 0}, {}, "Cluster"),
        ({"Worker": 1, "Evaluator": 1}, {}, "Task"),
        ({"Chief": 1, "Worker": 2, "Ps": 1}, {}, "Task"),
        ({"Worker": 2}, {"enableDynamicWorker": True}, "Task"),
        ({"Worker": 600, "PS": 1}, {}, "Cluster"),
    ],
)
def test_the_restart_scope(sizes, spec, scope):
    converted = spec_of(tfjob({name: replica(size) for name, size in sizes.items()}, **spec))
    assert converted["restartScope"] == scope
    assert {name: job["replicas"] for name, job in converted["jobs"].items()} == {k.lower(): sizes[k] for k in sizes}


POLICY = {"cleanPodPolicy": "All", "ttlSecondsAfterFinished": 0, "activeDeadlineSeconds": 3_600_061, "backoffLimit": 3}


@pytest.mark.parametrize("spec", [{"runPolicy": POLICY}, POLICY])
def test_the_run_policy_is_honoured_in_either_place(spec):
    wanted = {"cleanPodPolicy": "All", "ttlAfterFinished": "0s", "activeDeadline": "1000h1m1s", "backoffLimit": 3}
    assert spec_of(tfjob(**spec)).items() >= wanted.items()


@pytest.mark.parametrize(
    ("spec", "wanted"),
    [
        ({}, {"cleanPodPolicy": "None"}),
        ({"successPolicy": "AllWorkers"}, {"successPolicy": "AllWorkers"}),
        ({"runPolicy": {"suspend": True}}, {"suspend": True}),
        ({"ttlSecondsAfterFinishing": 90}, {"ttlAfterFinished": "1m30s"}),
        ({"runPolicy": {"schedulingPolicy": {"queue": "q"}}}, {"gang": {"scheduler": "volcano", "queue": "q"}}),
    ],
)
def test_what_is_honoured_needs_no_warning(spec, wanted):
    conversion = convert_job(tfjob(**spec))
    assert conversion.cluster["spec"].items() >= wanted.items()
    assert conversion.warnings == []


def test_exit_codes_below_128_are_final():
    job = spec_of(tfjob({"Worker": replica(policy="ExitCode")}))["jobs"]["worker"]
    assert job["finalExitCodes"] == list(range(1, 128))


def test_only_the_current_version_lists_the_evaluator():
    types = {"Worker": replica(), "Evaluator": replica()}
    assert spec_of(tfjob(types))["jobs"]["evaluator"]["inTfConfig"] is True
    assert "inTfConfig" not in spec_of(tfjob(types, version="v1beta1"))["jobs"]["evaluator"]


def test_the_oldest_spelling():
    listed = [
        {"tfReplicaType": "PS", "replicas": 2, "template": replica(image=None)["template"]},
        {"template": TEMPLATE},
    ]
    document = tfjob(version="v1alpha1") | {"spec": {"replicaSpecs": listed, "tfImage": "old:1"}}
    jobs = spec_of(document)["jobs"]
    found = {name: (job["replicas"], job["template"]["spec"]["containers"][0]["image"]) for name, job in jobs.items()}
    assert found == {"ps": (2, "old:1"), "master": (1, "trainer:1")}


def scheduling(**policy):
    return tfjob(runPolicy={"schedulingPolicy": policy})


WARNINGS = {
    "spec.successPolicy: dropped": tfjob(
        {"Chief": replica(), "Worker": replica(), "PS": replica()}, successPolicy="AllWorkers"
    ),
    "spec.cleanPodPolicy: dropped": tfjob(cleanPodPolicy="All", runPolicy={"cleanPodPolicy": "None"}),
    "did you mean 'backoffLimit'": tfjob(runPolicy={"backofLimit": 1}),
    "is at most 1000": tfjob(runPolicy={"backoffLimit": 5000}),
    "runPolicy.managedBy": tfjob(runPolicy={"managedBy": "kueue.x-k8s.io/multikueue"}),
    "which gang scheduler": scheduling(minAvailable=2),
    "minAvailable": scheduling(queue="q", minAvailable=1),
    "minResources": scheduling(queue="q", minResources={"cpu": 1}),
    "priorityClass": scheduling(priorityClass="high"),
    "scheduleTimeoutSeconds": scheduling(scheduleTimeoutSeconds=9),
    "enableDynamicWorker": tfjob(enableDynamicWorker=True),
    "Worker.restartPolicy: Never, the default": tfjob({"Worker": replica(2, policy=None)}),
    "Worker.restartPolicy: acts as OnFailure": tfjob({"Worker": replica(2, policy="Always")}),
    "template.spec.restartPolicy": tfjob({"Worker": replica(2, {"restartPolicy": "Never"})}),
    "Worker.spares: dropped": tfjob({"Worker": replica(2) | {"spares": 1}}),
    "entrypoint": tfjob({"Worker": replica(2, command=None)}),
    "TF_CONFIG is replaced": tfjob({"Worker": replica(2, env=[{"name": "TF_CONFIG", "value": "{}"}])}),
    "tfjob-port 3333": tfjob({"Worker": replica(2, ports=[{"name": "tfjob-port", "containerPort": 3333}])}),
    "port 6006": tfjob({"Worker": replica(2, ports=[{"containerPort": 6006}])}),
    "host name train-worker-0": tfjob({"Worker": replica(2, args=["--leader=train-worker-0:2222"])}),
    "waits for every worker": tfjob({"Chief": replica(), "Worker": replica()}),
    "single task": tfjob({"Worker": replica()}),
    "runs until it is deleted": tfjob({"PS": replica(2)}),
    "Data-Service: no type of a TFJob's": tfjob({"Worker": replica(2), "Data-Service": replica()}),
    "metadata.name: shortened": tfjob(metadata={"name": "a" * 63}),
    "metadata.uid: dropped": tfjob(metadata={"uid": "1"}),
    "pod-group is kept": tfjob(metadata={"labels": {"scheduling.x-k8s.io/pod-group": "q"}}),
    "status: dropped": tfjob() | {"status": {"conditions": []}},
}


@pytest.mark.parametrize("words", WARNINGS)
def test_what_cannot_be_honoured_gets_its_warning(words):
    (warning,) = convert_job(WARNINGS[words]).warnings
    assert words in warning


FAULTS = {
    "tfReplicaSpecs: is required": tfjob({}),
    "not both": tfjob({"Chief": replica(), "Master": replica()}),
    "given twice": tfjob({"Worker": replica(), "worker": replica()}),
    'Worker.replicas: expected a whole number, got "2"': tfjob({"Worker": replica("2")}),
    "Worker.replicas: expected a whole number, got true": tfjob({"Worker": replica(True)}),
    "must not be negative": tfjob({"Worker": replica(-1)}),
    "Worker.template: is required": tfjob({"Worker": {"replicas": 1}}),
    "needs a container named tensorflow": tfjob({"Worker": replica(name="main")}),
    "containers[0].image: is required": tfjob({"Worker": replica(image=None)}),
    "did you mean 'OnFailure'": tfjob({"Worker": replica(policy="onfailure")}),
    "args[0]: expected text": tfjob({"Worker": replica(args=[1])}),
    "metadata.name: must be": tfjob(metadata={"name": "My_Job"}),
    "metadata.name: is required": tfjob(metadata={"name": None}),
    "apiVersion: expected one of": tfjob(version="v2"),
    "cleanPodPolicy: expected one of": tfjob(cleanPodPolicy="Some"),
    "less than or equal to 4096": tfjob({"Worker": replica(5000)}),
}


@pytest.mark.parametrize("words", FAULTS)
def test_an_invalid_tfjob_gets_its_cause(words):
    with pytest.raises(BadInputError, match=re.escape(words)):
        convert_job(FAULTS[words])


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=400, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_any_value_anywhere_is_converted_or_refused(data):
    document = copy.deepcopy(data.draw(st.sampled_from(list(WARNINGS.values()))))
    holder, key = data.draw(st.sampled_from(list(places(document))))
    holder[key] = data.draw(st.sampled_from([None, "", "x", 0, -1, 2**70, 1.5, True, [], [None], [[]], {}, {"a": 1}]))
    try:
        cluster = convert_job(document).cluster
    except BadInputError as error:
        assert error.faults
    else:
        assert parse_documents(to_yaml([cluster]).encode()) == [cluster]


def test_text_stays_text_for_kubectl():
    words = ["y", "N", "on", "1e3", "0o17", "1_000", "010", "null", "2024-01-01", "a\n b \n", "é"]
    written = to_yaml([{"command": words}])
    assert parse_documents(written.encode()) == [{"command": words}]
    assert '"1e3"' in written


def test_the_example_of_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "tfjob.md").read_text()
    before, after = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[:2]
    done = eagerfleet("convert", "-", stdin=before)
    assert (done.returncode, done.stdout, done.stderr) == (0, after, "")
    assert eagerfleet("validate", "-", stdin=after).returncode == 0


def test_a_file_of_several_documents():
    documents = [tfjob(), {"kind": "Service"}, tfjob(metadata={"name": "second"})]
    done = eagerfleet("convert", "-", stdin=to_yaml(documents))
    assert [each["metadata"]["name"] for each in parse_documents(done.stdout.encode())] == ["train", "second"]
    assert "document 2: left out" in done.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [("kind: Service", "kind: TFJob"), ("a: [", "broken YAML"), (to_yaml([tfjob(), tfjob({})]), "document 2: spec.tf")],
)
def test_bad_input_exits_2_and_prints_no_cluster(content, cause):
    done = eagerfleet("convert", "-", stdin=content)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_converted_job_runs_to_success(tmp_path):
    program = "import json, os; print('I am', json.loads(os.environ['TF_CONFIG'])['task']['index'])"
    worker = replica(2, command=[sys.executable], args=["-c", program])
    converted = eagerfleet("convert", "-", stdin=json.dumps(tfjob({"Worker": worker}, successPolicy="AllWorkers")))
    (tmp_path / "cluster.yaml").write_text(converted.stdout)
    done = eagerfleet("run", tmp_path / "cluster.yaml", stdin="")
    assert done.returncode == 0, done.stderr
    assert sorted(re.findall(r"I am (\d)", done.stderr)) == ["0", "1"]


@pytest.mark.parametrize(("options", "runs", "code"), [((), 1, 1), (("--restart-on-failure",), 3, 0)])
def test_never_runs_a_failing_program_once_unless_restarts_are_asked_for(tmp_path, options, runs, code):
    ledger = tmp_path / "ledger"
    worker = replica(
        policy=None, command=["sh", "-c", 'echo paid >> "$0"; [ `wc -l < "$0"` = 3 ]', str(ledger)], args=[]
    )
    converted = eagerfleet("convert", *options, "-", stdin=json.dumps(tfjob({"Worker": worker})))
    assert eagerfleet("run", "-", stdin=converted.stdout).returncode == code
    assert len(ledger.read_text().split()) == runs


def test_a_queued_job_keeps_its_queue_and_is_not_left_suspended():
    labels = {"kueue.x-k8s.io/queue-name": "team-a"}
    for kind in ("labels", "annotations"):
        converted = convert_job(tfjob(metadata={kind: labels}, runPolicy={"suspend": True})).cluster
        assert (converted["metadata"]["labels"], "suspend" in converted["spec"]) == (labels, False)


def test_a_pytorchjob_keeps_its_container_its_processes_and_its_least_size():
    worker = replica(4, name="pytorch")
    worker["template"]["spec"]["containers"].insert(0, {"name": "logs", "image": "shipper:1"})
    spec = {"pytorchReplicaSpecs": {"Worker": worker}, "nprocPerNode": "gpu", "typo": 1}
    spec |= {"elasticPolicy": {"minReplicas": 2, "rdzvBackend": "c10d"}, "runPolicy": {"backoffLimit": 3}}
    conversion = convert_job(tfjob() | {"kind": "PyTorchJob", "spec": spec})
    converted, job = conversion.cluster["spec"], conversion.cluster["spec"]["jobs"]["worker"]
    assert (converted["framework"], converted["backoffLimit"], job["minReplicas"]) == ("pytorch", 3, 2)
    assert (job["env"], job["template"]["spec"]["containers"][0]["name"]) == ({"PET_NPROC_PER_NODE": "gpu"}, "pytorch")
    warnings = "\n".join(conversion.warnings)
    assert ("rdzvBackend: dropped" in warnings, "a PyTorchJob has no such" in warnings, "TF" in warnings) == (
        True,
        True,
        False,
    )
