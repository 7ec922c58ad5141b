import secrets
from pathlib import Path

import pytest

from tests.support.kube import IN_LAB, SYSTEM, apply, install, kubectl, new_namespace


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.e2e)


@pytest.fixture(scope="session", autouse=True)
def operator():
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM, "labels": labels}})
    install()


@pytest.fixture
def lab():
    if not IN_LAB:
        pytest.skip("signals processes on nodes or cuts nodes off, which only the lab allows")
    kubectl("wait", "--for=condition=Ready", "nodes", "--all", "--timeout=240s")


@pytest.fixture
def namespace(request):
    with new_namespace(f"e2e-{secrets.token_hex(3)}", getattr(request, "param", None)) as name:
        yield name
