"""A recommender, as a custom loop and under `fit`, through random losses and resizes."""

import random
import tempfile
import time
from pathlib import Path

import pytest

from tests.support import recsys
from tests.support.local import LocalCluster

pytestmark = pytest.mark.soak

LOSSES, SIZES = 20, (3, 1, 2)


def undisturbed(mode, steps):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with LocalCluster(folder, recsys.jobs(folder, "numpy", spares=0, MODE=mode)) as cluster:
            while not (found := cluster.matches(recsys.STEP)) or int(found[-1][1]) < steps:
                recsys.await_steps(cluster)
            return recsys.finish(cluster, folder)


@pytest.mark.parametrize(("mode", "engine"), [("loop", "numpy"), ("fit", "command")])
def test_one_chief_trains_through_losses_and_resizes(run, tmp_path, mode, engine):
    chance, workers = random.Random(mode), 2
    cluster = run(recsys.jobs(tmp_path, engine, spares=0, MODE=mode), recoverFrom="Memory", backoffLimit=100)
    recsys.await_steps(cluster)
    events = [*(["ps", "worker", "ps"] * LOSSES)[:LOSSES], *SIZES]
    chance.shuffle(events)
    for event in events:
        cluster.ready()
        time.sleep(chance.random() * 0.3)
        if isinstance(event, int):
            cluster.scale("worker", workers := event)
        else:
            name = f"{event}/{chance.randrange(2 if event == 'ps' else workers)}"
            cluster.recovered(cluster.kill(name, process=chance.choice(["pid", "enginePid", "enginePid"])))
        recsys.await_steps(cluster, workers)
    recsys.assert_one_chief(cluster)
    # Calls to a lost task are refused all the time, and that is no error.
    assert not cluster.matches("ERROR the task")
    auc, steps = recsys.finish(cluster, tmp_path), [int(each[1]) for each in cluster.matches(recsys.STEP)]
    assert (cluster.end(), steps, (tmp_path / "export/saved_model.pb").exists()) == (0, sorted(steps), True)
    # It has learnt all that there is well before this.
    assert auc == pytest.approx(undisturbed(mode, min(steps[-1], 1500)), abs=0.01)
