"""Runs the example, but no further than the step named in a file, so that a test is never too late for its fault."""

import sys
import time
from pathlib import Path

import eagerfleet as ef

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples/elastic"))
    import train

    load_shard, limit = train.load_shard, Path(sys.argv[1])

    def load_when_allowed(step, shard):
        while step >= int(limit.read_text()):
            time.sleep(0.002)
        return load_shard(step, shard)

    train.load_shard = load_when_allowed
    with ef.join() as group:
        train.train(group)
