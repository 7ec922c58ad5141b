"""`eagerfleet submit` where something is not installed."""

import json
import os
import subprocess

from tests.support.local import EAGERFLEET, manifest


def test_without_the_chart_it_says_what_to_install_and_stores_nothing(proxy, kubeconfig, tmp_path):
    # The API server's whole answer for a group that it does not have.
    proxy.fault("/apis/eagerfleet.dev/", answer={"status": 404, "text": "404 page not found"})
    (folder := tmp_path / "work").mkdir()
    (folder / "cluster.json").write_text(json.dumps(manifest({"worker": {"command": ["true"]}})))
    command, env = [EAGERFLEET, "submit", "cluster.json"], os.environ | {"KUBECONFIG": kubeconfig}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "helm install eagerfleet" in done.stderr) == (1, True)
    assert all(call.startswith("GET") for call in proxy.calls)
