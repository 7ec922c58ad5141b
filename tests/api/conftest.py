"""The operator's parts against a real API server, behind a proxy. No kubelet runs, and no other operator may."""

import asyncio
import contextlib
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import kubernetes
import pytest

from eagerfleet_operator.kube.api import Api
from tests.api.proxy import Proxy
from tests.support.kube import ROOT, kubectl, new_namespace
from tests.support.local import EAGERFLEET


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.api)


@pytest.fixture(scope="session", autouse=True)
def crd():
    kubectl("apply", "-f", ROOT / "crds")
    kubectl("wait", "--for=condition=Established", "crd/clusters.eagerfleet.dev")


@pytest.fixture
def namespace():
    with new_namespace(f"api-{secrets.token_hex(3)}") as name:
        yield name


@pytest.fixture
def proxy():
    with contextlib.closing(Proxy()) as started:
        yield started


@pytest.fixture
def kubeconfig(proxy, tmp_path):
    (tmp_path / "kubeconfig").write_text(json.dumps(proxy.kubeconfig()))
    return str(tmp_path / "kubeconfig")


@pytest.fixture
def configuration(kubeconfig):
    loaded = kubernetes.client.Configuration()
    kubernetes.config.load_kube_config(kubeconfig, client_configuration=loaded)
    return loaded


@pytest.fixture
def with_api(configuration):
    """Runs `story(api)`, where the calls of `api` go through the proxy."""

    async def main(story):
        api = Api(configuration)
        try:
            async with asyncio.timeout(120):
                return await story(api)
        finally:
            await api.close()

    return lambda story: asyncio.run(main(story))


@pytest.fixture
def nodes(namespace):
    """Runs the coordinator or the agent of each pod in the namespace."""
    command = [sys.executable, "-m", "tests.support.simulated_nodes", f"scene={namespace}"]
    with subprocess.Popen(command, cwd=ROOT) as process:
        yield
        process.kill()


@pytest.fixture
def operator(kubeconfig, namespace):
    options = ["--image=none", f"--own-namespace={namespace}", f"--watch-namespace={namespace}", "--port=0"]
    with subprocess.Popen([EAGERFLEET, "operator", *options], env=os.environ | {"KUBECONFIG": kubeconfig}) as process:
        yield process
        process.kill()
