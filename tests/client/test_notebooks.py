"""A local Cluster from an interactive Python."""

import os
import pty
import select
import subprocess
import sys

import numpy as np
import psutil
import pytest

import eagerfleet as ef
from tests.support.kube import ROOT
from tests.support.local import EAGERFLEET, is_alive
from tests.support.waiting import eventually


def test_a_cluster_lasts_for_its_block_and_its_tensors_act_like_arrays():
    values = np.array([[1.5, 7.25], [3.0, -2.0]], np.float32)
    with ef.start_local({"jobs": {"worker": {}}}) as cluster, cluster.connect() as context:
        x = context.constant(values)
        for name in ("max", "min", "argmax"):
            for axis in (None, 0, -1):
                np.testing.assert_array_equal(getattr(x, name)(axis).numpy(), getattr(values, name)(axis))
            assert float(getattr(np, name)(x)) == getattr(np, name)(values)
        assert (f"{x.max():.1f}", f"{x.argmax():03d}") == ("7.2", "001")
        cluster.scale("worker", 2)
        eventually(lambda: cluster.status()["ready"] == "2/2")
        processes = [psutil.Process(task["pid"]) for task in cluster.status()["tasks"]]
    assert not any(map(is_alive, processes))


def test_a_bad_manifest_is_an_error_with_its_cause():
    with pytest.raises(ef.Error, match="replicas"), ef.start_local({"jobs": {"worker": {"replicas": -1}}}):
        pass


def test_ctrl_c_interrupts_the_statement_and_keeps_the_cluster():
    terminal, device = pty.openpty()
    seen = bytearray()

    def enter(keys, answer):
        def has_answered():
            while select.select([terminal], [], [], 0)[0]:
                seen.extend(os.read(terminal, 4096))
            return answer in seen

        os.write(terminal, keys)
        eventually(has_answered, 60, answer)

    command = ["setsid", "--ctty", EAGERFLEET, "run", ROOT / "examples/cluster.yaml", "--", sys.executable, "-q"]
    with subprocess.Popen(command, stdin=device, stdout=device, stderr=device) as run:
        try:
            enter(b"", b">>>")
            enter(
                b"import eagerfleet, time; x = eagerfleet.connect().constant(6); print('a' * 5); time.sleep(600)\n",
                b"aaaaa",
            )
            enter(b"\x03", b"KeyboardInterrupt")
            enter(b"print('is', int(x * 7))\n", b"is 42")
            enter(b"exit()\n", b"has stopped")
            assert run.wait(60) == 0
        finally:
            run.kill()
            os.close(terminal)
            os.close(device)
