"""A task that takes elastic steps for ever, and checks each. Usage: group_member.py DIRECTORY"""

import sys
import time
from pathlib import Path

import numpy as np

import eagerfleet as ef


def main():
    with ef.join() as group:

        def take_step(step, state):
            time.sleep(0.02)
            total = group.all_reduce(np.full(20_000, (group.rank + 1) * (step + 1)))
            assert (total == group.size * (group.size + 1) // 2 * (step + 1)).all(), "a sum is wrong"
            assert group.all_gather(group.rank).tolist() == list(range(group.size)), "a gather is wrong"
            assert state["steps"] == step, "the state is not that of its step"
            return {"steps": np.array(step + 1)}

        for _ in ef.Elastic(group, {"steps": np.array(0)}).run(take_step, until=1 << 60):
            Path(sys.argv[1], "stepped").touch()


if __name__ == "__main__":
    try:
        main()
    except ef.Error as error:
        # A member that has been replaced may hear so before it is stopped.
        if "no longer a member" in str(error) or "holds no slot" in str(error):
            sys.exit(str(error))
        raise
