"""Random faults and planned changes, under clients that use keys, variables with copies and a group.

SOAK_FAULTS and SOAK_SEED set the number of faults and their draw, in the long version.
"""

import os
import random
import time

import pytest

from tests.local.soak.clients import PATIENCE, Clients
from tests.local.soak.faults import SPEC, Faults, jobs_for
from tests.local.soak.footprints import Footprints
from tests.support.local import is_alive
from tests.support.waiting import eventually

FAULTS, SEED = int(os.environ.get("SOAK_FAULTS", 1000)), int(os.environ.get("SOAK_SEED", 1))
LONG = [pytest.mark.soak, pytest.mark.timeout(600 + 20 * FAULTS)]
# Between the faults of one round: at the same moment, or while the last is being repaired.
GAPS = (0, 0, 0.05, 0.3, 1.0)


@pytest.mark.parametrize("count", [pytest.param(12, marks=pytest.mark.slow), pytest.param(FAULTS, marks=LONG)])
def test_no_value_is_wrong_and_nothing_hangs_or_leaks(run, tmp_path, count):
    cluster = run(jobs_for(tmp_path), options=["--watch"], **SPEC)
    chance, stepped, footprints = random.Random(SEED), tmp_path / "stepped", Footprints(cluster)
    faults, seen, began = Faults(cluster, chance), set(), time.monotonic()

    def recover():
        faults.thaw()
        cluster.wait(lambda status: clients.check() or faults.is_over(status), PATIENCE)
        stepped.unlink(missing_ok=True)
        clients.await_progress()
        eventually(stepped.exists, PATIENCE, "the group to take a step")
        assert not cluster.matches("Traceback"), "a program or a part of the Cluster has crashed"
        seen.update(cluster.processes())
        eventually(lambda: not footprints.excess(cluster.status()), 40, f"no growth since {footprints.first}", 1)
        return cluster.wait(faults.is_over, PATIENCE)

    cluster.ready()
    with Clients(cluster) as clients:
        status = recover()
        processes = len(cluster.processes())
        while faults.count < count:
            drawn = faults.draw(status)
            print(f"{time.monotonic() - began:.0f} s, {faults.count} faults:", *(name for name, *_ in drawn))
            clients.may_lose_two_copies = sum(bool(task) and task["job"] == "ps" for _, task, _ in drawn) > 1
            for number, (_, _, strike) in enumerate(drawn):
                time.sleep(chance.choice(GAPS) if number else 0)
                strike()
            status = recover()
        for name, job in jobs_for(tmp_path).items():
            faults.jobs[name]["replicas"] = job["replicas"]
        faults.apply()
        recover()
    clients.check()
    eventually(lambda: len([each for each in seen | set(cluster.processes()) if is_alive(each)]) == processes)
    print(dict(faults.drawn), f"{clients.turns} turns, {clients.losses} losses of two copies", sep="\n")
    print(*(f"{' '.join(key)}: {footprints.first[key]} to {most}" for key, most in footprints.most.items()), sep="\n")
