"""Scripts that keep their state as well-known public training programs do."""

import sys

import pytest

from tests.support import training
from tests.support.memory import MEMORY, Limit, await_step, job, resumption, undisturbed, weights_of

pytestmark = pytest.mark.slow

# With what the Event says, for those that fall back.
SHAPES = {
    "saves weights and never loads them": ({"loop": "fit"}, None),
    "leaves the optimizer out of its checkpoint": ({"loop": "epochs", "restore": "model"}, None),
    "saves to a new folder at each start": ({"loop": "epochs"}, "lacks what the earlier attempt wrote"),
    "makes five steps in a call": ({"loop": "inside", "per_call": 5, "restore": "all"}, None),
    "rounds its first epoch down": ({"loop": "fit", "restore": "rounded"}, None),
}


@pytest.mark.parametrize(
    "shape", [pytest.param(name, marks=[] if why else pytest.mark.soak) for name, (_, why) in SHAPES.items()]
)
def test_a_kill_in_mid_epoch_ends_right_or_falls_back_with_a_reason(run, tmp_path, shape):
    (parts, why), limit = SHAPES[shape], Limit(tmp_path, 15)
    cluster = run({"worker": job(tmp_path, "tf_keras", steps=30, **parts)}, **MEMORY)
    await_step(cluster, 15)
    cluster.kill("worker/1")
    limit.add(10)
    failure = resumption(cluster, 1)
    limit.lift()
    assert weights_of(cluster) == undisturbed("tf_keras", steps=30, **parts)
    if why:
        assert (failure["resumedFrom"], len(cluster.matches(f"FellBack.*{why}"))) == ("Nothing", 1)
    else:
        assert (failure["resumedFrom"], failure["stepsRedone"], cluster.matches("FellBack")) == ("Memory", 0, [])


def test_a_parameter_server_job_that_restarts_as_one_gets_the_default_recovery_with_a_reason_and_ends_right(
    run, tmp_path
):
    each = training.job(sys.executable, training.SCRIPTS / "train_ps.py", tmp_path)
    cluster = run({"chief": each, "ps": each, "worker": each}, recoverFrom="Memory", restartScope="Cluster")
    training.await_steps(cluster, 1, at_least=110)
    memory = cluster.wait(lambda status: status["memory"]["reason"] == "Unable")["memory"]
    assert "restartScope" in memory["message"]
    (tmp_path / "steps").write_text(str(max(int(each[1]) for each in cluster.matches(r"step (\d+) task")) + 200))
    cluster.kill("ps/0")
    assert cluster.end(300) == 0
    assert float(cluster.wait_for_line(r"done steps \d+ error (\S+)")[1]) < 0.01
