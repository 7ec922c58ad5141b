import itertools
import json
import subprocess
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eagerfleet_operator.spec.documents import BadInputError, parse_documents
from eagerfleet_operator.spec.validation import load_clusters
from tests.spec.cases import FAULTS, HEAD, SPELLINGS, SPELLINGS_FILE
from tests.support.local import EAGERFLEET

GOOD = HEAD + "\n  jobs:\n    worker:\n      replicas: 3\n    ps:\n      replicas: 3\n"
WITH_VARIABLE = HEAD + "{jobs: {w: {template: {spec: {containers: [{env: [{%s}]}]}}}}}"
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("*.yaml"))


@pytest.fixture
def load(tmp_path):
    def load_text(content):
        (file := tmp_path / "cluster.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_clusters(file)

    return load_text


def faults_of(load, content):
    with pytest.raises(BadInputError) as caught:
        load(content)
    return caught.value.faults


def validate(*arguments, **options):
    return subprocess.run([EAGERFLEET, "validate", *arguments], capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize(
    "spelling",
    [
        *(GOOD.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        f"\ufeff{GOOD}".encode("utf-16-be"),
        '{"kind": "ConfigMap"}' + json.dumps(yaml.safe_load(GOOD)).replace("3", "30e-1"),
        "\t" + json.dumps(yaml.safe_load(GOOD), separators=(",\t", ":\t")) + "\t\r\n\t",
        GOOD.replace(": 3", ":\t3\t# three"),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "  # é\n").rstrip(),
        f"---\n---\n# nothing\n---\n{GOOD}...\n---\n",
        f"apiVersion: v1\nkind: ConfigMap\n---\n\ufeff{GOOD}---\napiVersion: cluster.x-k8s.io/v1beta1\nkind: Cluster\n",
        GOOD + "status: {phase: Ready}\n",
        GOOD + "  suspend: no\n  addressing:\n",
        GOOD.replace("3", "3.0"),
        HEAD + "{jobs: {worker: &size {replicas: 3}, ps: *size}}",
        HEAD + "{jobs: {worker: &size {replicas: 3}, ps: {<<: [*size, {replicas: 1}]}}}",
        json.dumps(yaml.safe_load(GOOD), indent="\t"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(GOOD)]}),
    ],
    ids=range(17),
)
def test_ordinary_spellings_are_read_alike(load, spelling):
    assert load(spelling) == load(GOOD)


def test_values_mean_what_they_mean_to_kubectl():
    (document,) = parse_documents(SPELLINGS_FILE.encode())
    assert json.dumps(document["spec"], sort_keys=True) == json.dumps(list(SPELLINGS.values()), sort_keys=True)


def test_the_longest_variable_that_is_accepted_can_be_passed_on(load):
    (cluster,) = load(HEAD + "{jobs: {w: {env: {BIG: %s}}}}" % ("x" * 131_067))
    assert subprocess.run(["/bin/true"], env=cluster.spec.jobs["w"].env).returncode == 0


@pytest.mark.parametrize(("spec", "path", "hint"), FAULTS, ids=[fault[0][:60] for fault in FAULTS])
def test_a_fault_gets_one_line_with_its_path(load, spec, path, hint):
    (fault,) = faults_of(load, HEAD + spec)
    assert f"cluster.yaml: {path}: " in fault
    assert hint in fault


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (HEAD + "{jobs: {worker: {replicas: 1, replicas: 2}}}", "spec.jobs.worker.replicas: duplicate key, on line 4"),
        (HEAD + "{jobs: [", "line 5, column 1: broken YAML"),
        (HEAD + "\n\tjobs: {}", "broken YAML"),
        (HEAD + "!!python/object/apply:os.getcwd []", "spec: expected a mapping"),
        (HEAD + "{jobs: {worker: {replicas: .inf}}}", "cannot read '.inf'"),
        (b"\xff\x80kind: x", "not UTF-8"),
        (GOOD.encode("utf-16-be"), "nor UTF-16 with a byte-order mark"),
        (GOOD.encode("utf-32"), "not UTF-8"),
        (GOOD.replace("demo", "Demo"), "metadata.name: a Cluster's name"),
        (GOOD.replace("demo", "d" * 52), "at most 51"),
        (GOOD.replace("name:", "name: a, label: {}, namespace:"), "did you mean 'labels'"),
        (GOOD.replace("kind: Cluster", "kind: cluster"), "did you mean 'Cluster'"),
        (GOOD.replace("/v1", "/v2"), "apiVersion: expected"),
        (
            HEAD + "{jobs: {worker: {template: {spec: {containers: oops}}}}}",
            "template.spec.containers: expected a list",
        ),
        (HEAD + "{jobs: {worker: {template: {containers: []}}}}", "template.containers: unknown field"),
        (HEAD + "{jobs: {worker: {command: [sh, x], preload: [os]}}}", "Python interpreter"),
        (f"kind: ConfigMap\ndata: |\n  text\n\ufeff---\n{GOOD}", "byte-order mark"),
        (f"kind: ConfigMap\n---\n\n{GOOD} x: [}}", "line 13"),
        (f"A title\n---\n{GOOD}", "a document must be a mapping"),
        (f"--- !!map\n{GOOD}", "only a comment may follow"),
        (f"kind: ConfigMap\n---\n{GOOD}".replace("\n", "\r"), "kubectl would ignore the rest"),
        ('{"a": {"b": 1, "b": 2}}', "a.b: duplicate key"),
        ('{"a": 1e999}', "a: JSON has no such number"),
        ('{"a":' * 100 + "1" + "}" * 100, "nested more than 64"),
        (HEAD + "{jobs: {w: {command: [curl, http://a?b]}}}", "needs quotes"),
        (HEAD + "{jobs: {w: {env: {LR: 1e-3}}}}", "env.LR: expected text (put it in quotes)"),
        (HEAD + "{jobs: {w: {env: {A=B: c}}}}", "env: a variable's name"),
        (HEAD + "{jobs: {w: {env: {BIG: %s}}}}" % ("é" * 65_534), "env.BIG: Linux passes"),
        (HEAD + "{jobs: {w: {command: [x, %s]}}}" % ("x" * 131_072), "command[1]: Linux passes"),
        (WITH_VARIABLE % "name: LR, value: 1e-3", "env[0].value: expected text"),
        (WITH_VARIABLE % "name: A=B, value: c", "a name without `=`"),
        (WITH_VARIABLE % 'name: A, value: "\\0"', "the variable A: cannot hold a NUL"),
        (WITH_VARIABLE % f"name: BIG, value: {'x' * 140_000}", "the variable BIG: Linux passes"),
        (HEAD + "{jobs: {w: {template: {spec: {nodeSelector: {gpu: yes}}}}}}", "nodeSelector.gpu: expected text"),
        (GOOD.replace("name:", "namespace: 2026, name:"), "metadata.namespace: expected text"),
        (GOOD.replace("name:", "labels: {owner: a@b}, name:"), "labels.owner: a label's value"),
        (GOOD.replace("name:", "annotations: {a/b/c: d}, name:"), "annotations.a/b/c: a key is"),
    ],
    ids=itertools.count(),
)
def test_other_faults_are_named(load, content, complaint):
    (fault,) = faults_of(load, content)
    assert complaint in fault


def test_one_fault_hides_no_other(load):
    faults = faults_of(load, HEAD + "{jobs: {a-b: {replicas: -1}, c: {preload: [os]}}, suspnd: true}")
    assert len(faults) == 4


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (BOMB, "expands to more than"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 10_000}]", "expands to more than"),
        ("a: &a [*a]", "nested more than 64"),
        ("[" * 100_000, "nest"),
        ("#" * (1 << 20) + "\n", "larger than 1 MiB"),
    ],
    ids=range(5),
)
def test_limits_are_enforced_under_a_cap_on_memory_and_time(tmp_path, content, complaint):
    (file := tmp_path / "big.yaml").write_text(content)
    # Not a preexec_fn: that runs gRPC's fork handlers, which can abort if an earlier test has used gRPC.
    command = ["prlimit", f"--data={1 << 30}", "--cpu=30", EAGERFLEET, "validate", file]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert complaint in result.stderr


@settings(max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_no_mutation_raises_anything_but_bad_input(load, data):
    text = data.draw(st.sampled_from(EXAMPLES)).read_text()
    start = data.draw(st.integers(0, len(text)))
    pieces = [
        "{",
        "}",
        "[]",
        ": ",
        "\n",
        "- ",
        "&a ",
        "*a",
        "<<: ",
        "!!int ",
        "null",
        "0x",
        '"\\U',
        "\0",
        "? ",
        "template: ",
    ]
    mutated = (
        text[:start]
        + "".join(data.draw(st.lists(st.sampled_from(pieces), max_size=4)))
        + text[start + data.draw(st.integers(0, 9)) :]
    )
    try:
        assert all(cluster.spec.jobs for cluster in load(mutated))
    except BadInputError as error:
        assert all("\n" not in fault for fault in error.faults)


def test_validate_prints_each_cluster_with_its_defaults():
    result = validate("-", *EXAMPLES, input=HEAD + "{jobs: {chief: {command: [x]}}}")
    first, *others = map(json.loads, result.stdout.splitlines())
    defaults = {"replicas": 1, "spares": 0, "engine": "command", "restartPolicy": "OnFailure"}
    assert first["spec"]["jobs"] == {"chief": defaults | {"command": ["x"]}}
    assert first["spec"].items() >= {"failureTimeout": "10s", "backoffLimit": 10, "restartScope": "Task"}.items()
    assert len(others) == len(EXAMPLES)


@pytest.mark.parametrize(
    ("file", "complaint"), [("-", "no Cluster"), ("missing.yaml", "No such file"), (".", "directory")]
)
def test_validate_exits_2_without_a_cluster(file, complaint):
    result = validate(file, input="kind: Pod")
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr
