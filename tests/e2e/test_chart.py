import json
import re
import shutil
import subprocess

import yaml
from prometheus_client import REGISTRY

from eagerfleet_operator.control import metrics
from tests.support.kube import PATIENCE, ROOT, SYSTEM, KubeCluster, get, install, kubectl, new_namespace
from tests.support.waiting import eventually

CHART = ROOT / "charts/eagerfleet"


def render(*settings):
    return subprocess.run(
        ["helm", "template", "x", CHART, *(f"--set={each}" for each in settings)], capture_output=True, text=True
    )


def test_a_misspelt_value_is_refused():
    assert "replcas" in render("replcas=1").stderr


def test_the_image_is_that_of_the_charts_release_unless_a_tag_is_given(tmp_path):
    release = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert f'image: "eagerfleet:{release}"' in render().stdout
    (values := tmp_path / "values.yaml").write_text("image: {tag: 20261231}")
    assert 'image: "eagerfleet:20261231"' in subprocess.check_output(
        ["helm", "template", CHART, "-f", values], text=True
    )


def test_operators_are_spread_by_a_means_that_the_oldest_kubernetes_has():
    (deployment,) = (each for each in yaml.safe_load_all(render().stdout) if each["kind"] == "Deployment")
    pod = deployment["spec"]["template"]["spec"]
    assert ("affinity" in pod, pod["topologySpreadConstraints"][0]["matchLabelKeys"]) == (False, ["pod-template-hash"])


def planned_crds(*arguments):
    """The CRDs that Helm would apply, once it has checked who owns them."""
    plan = subprocess.check_output(["helm", *arguments, "--dry-run=server", "-o", "json"], timeout=PATIENCE)
    objects = yaml.safe_load_all(json.loads(plan)["manifest"])
    return [each for each in objects if each and each["kind"] == "CustomResourceDefinition"]


def test_a_release_under_another_name_can_be_installed_beside_the_kept_crd(namespace):
    assert planned_crds("install", "other", CHART, "-n", namespace) == []


def test_going_back_to_an_older_chart_keeps_the_newer_schema(namespace, tmp_path):
    older = shutil.copytree(CHART, tmp_path / "older")
    for name, pattern, text in [
        ("Chart.yaml", "(?m)^version: .*", "version: 0.0.1"),
        ("files/crd.yaml", "spares", "x"),
    ]:
        (older / name).write_text(re.sub(pattern, text, (older / name).read_text()))
    (crd,) = planned_crds("upgrade", "eagerfleet", older, "-n", SYSTEM)
    assert crd["spec"] == get("crd", "clusters.eagerfleet.dev")["spec"]


def test_monitoring_is_optional_and_names_only_metrics_that_exist():
    assert "monitoring.coreos.com" not in render().stdout
    text = render(
        *(f"monitoring.{part}=true" for part in ("podMonitor", "alerts", "dashboard")), "monitoring.labels.team=a"
    ).stdout
    added = [each for each in yaml.safe_load_all(text) if each["metadata"].get("labels", {}).get("team") == "a"]
    assert sorted(each["kind"] for each in added) == ["ConfigMap", "PodMonitor", "PodMonitor", "PrometheusRule"]
    assert json.loads(next(each for each in added if "data" in each)["data"]["eagerfleet.json"])["panels"]
    used = {re.sub("_(total|bucket)$", "", name) for name in re.findall(r"eagerfleet_[a-z_]+", json.dumps(added))}
    assert next(iter(metrics.PHASE.describe())).name in used
    assert used <= {family.name for family in REGISTRY.collect()}


def test_the_operator_can_be_confined_to_chosen_namespaces(namespace):
    install(f"watchNamespaces={{{namespace}}}")
    try:
        with new_namespace(f"{namespace}-other") as other:
            account = f"--as=system:serviceaccount:{SYSTEM}:eagerfleet"
            assert kubectl("auth", "can-i", "get", "secrets", account, namespace=other, check=False).stdout == "no\n"
            outside = KubeCluster(other, {"worker": {}})
            with KubeCluster(namespace, {"worker": {}}) as cluster:
                cluster.ready()
                assert "may not list and watch nodes" in cluster.cli("explain")
                assert "status" not in get("efc", "test", namespace=other)
                assert "no operator has taken it up" in outside.cli("explain")
                install(f"watchNamespaces={{{namespace}}}", "notices.readNodes=true")
                cluster.stored(lambda status: {"Watching"} <= {each["reason"] for each in status["conditions"]})
    finally:
        install()


def test_deleting_one_watched_namespace_does_not_disturb_another(namespace):
    def operator():
        (pod,) = (each for each in get("pods", namespace=SYSTEM) if "deletionTimestamp" not in each["metadata"])
        return pod, kubectl("logs", pod["metadata"]["name"], namespace=SYSTEM).stdout

    doomed = f"{namespace}-doomed"
    kubectl("create", "namespace", doomed)
    install(f"watchNamespaces={{{doomed},{namespace}}}")
    try:
        with KubeCluster(namespace, {"worker": {}}) as cluster:
            KubeCluster(doomed, {"worker": {}}).stored(lambda status: status["phase"] == "Ready")
            kubectl("delete", "namespace", doomed, f"--timeout={PATIENCE}s")
            for is_restarted in (False, True):
                if is_restarted:
                    kubectl("delete", "pods", "--all", namespace=SYSTEM)
                    kubectl(
                        "wait", "--for=condition=Ready", "pods", "--all", f"--timeout={PATIENCE}s", namespace=SYSTEM
                    )
                eventually(lambda: f"the namespace {doomed} is gone" in operator()[1], PATIENCE, pause=0.5)
                lost = cluster.ready()["tasks"][0]
                cluster.kubectl("delete", "pod", lost["pod"], "--wait=false")
                cluster.recovered(lost)
                pod, log = operator()
                assert (log.count(" leading"), log.count(" is gone"), "watches have failed" in log) == (1, 1, False)
                assert [(each["ready"], each["restartCount"]) for each in pod["status"]["containerStatuses"]] == [
                    (True, 0)
                ]
    finally:
        install()


def test_a_release_is_a_wheel_and_a_chart_that_names_its_own_image(tmp_path):
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["version"]
    assert subprocess.run([ROOT / "tools/package", "9.9.9", "example.com/fleet", tmp_path]).returncode == 2
    subprocess.run([ROOT / "tools/package", version, "example.com/fleet", tmp_path], check=True)
    wheel, chart = sorted(tmp_path.iterdir())
    assert wheel.name == f"eagerfleet-{version}-py3-none-any.whl"
    assert f'image: "example.com/fleet:{version}"' in subprocess.check_output(["helm", "template", chart], text=True)
