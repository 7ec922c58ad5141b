"""A real Prometheus, with the chart's alerts, that scrapes the leading operator."""

import contextlib
import json
import subprocess
import urllib.parse
import urllib.request

import yaml

from eagerfleet_runtime.reservation import Reservation
from tests.support.kube import ROOT, SYSTEM, get, leader
from tests.support.waiting import eventually

ALERTS, DASHBOARD = (ROOT / "charts/eagerfleet/files" / name for name in ("alerts.yaml", "dashboard.json"))


def alerts():
    return {
        rule["alert"]: rule["expr"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
    }


def dashboard_queries(namespace):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"].replace("$namespace", namespace) for panel in panels for target in panel["targets"]]


class Prometheus:
    def __init__(self, address):
        self.address = address

    def get(self, path, **query):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        return json.load(urllib.request.urlopen(url, timeout=30))["data"]

    def values(self, query):
        return [float(each["value"][1]) for each in self.get("query", query=query)["result"]]


@contextlib.contextmanager
def scraping(folder):
    operator = eventually(
        lambda: next((each for each in get("pods", namespace=SYSTEM) if each["metadata"]["name"] == leader()), None)
    )
    job = {
        "job_name": "operator",
        "honor_labels": True,
        "static_configs": [{"targets": [f"{operator['status']['podIP']}:8080"]}],
    }
    pace = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (config := folder / "prometheus.json").write_text(
        json.dumps({"global": pace, "rule_files": [str(ALERTS)], "scrape_configs": [job]})
    )
    with Reservation("127.0.0.1") as reserved:
        prometheus = Prometheus(f"127.0.0.1:{reserved.port}")
    options = [f"--config.file={config}", f"--web.listen-address={prometheus.address}", "--log.level=warn"]

    def is_scraping():
        with contextlib.suppress(OSError):
            return prometheus.values("eagerfleet_leader") == [1]

    with subprocess.Popen([ROOT / ".programs/bin/prometheus", *options], cwd=folder) as process:
        try:
            eventually(is_scraping, pause=0.3)
            yield prometheus
        finally:
            process.kill()
