"""What each kind of process holds, to tell a leak by."""

import os
from contextlib import suppress

import psutil

# Beyond the most that its kind held in the first rounds. Pools of threads, connections and receipts fill up later.
MARGINS = {"descriptors": 30, "threads": 30, "MiB": 40}
FIRST_ROUNDS = 3


class Footprints:
    def __init__(self, cluster):
        self._cluster, self._rounds = cluster, 0
        self.first, self.most = {}, {}

    def excess(self, status):
        """What is held beyond its margin now. Connections to lost peers take a moment to close."""
        pids = [("client", os.getpid()), ("operator", self._cluster.process.pid)]
        pids += [("coordinator", status["coordinator"]["pid"])]
        for task in status["tasks"]:
            pids += [("agent", task["pid"]), (task["job"], task["enginePid"])]
        held = []
        for kind, pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                amounts = process.num_fds(), process.num_threads(), process.memory_info().rss >> 20
                held += [((kind, what), amount) for what, amount in zip(MARGINS, amounts, strict=True)]
        self._rounds += 1
        for key, amount in held:
            self.most[key] = max(self.most.get(key, 0), amount)
        if self._rounds <= FIRST_ROUNDS:
            self.first = dict(self.most)
        return [(*key, self.first[key], amount) for key, amount in held if amount > self.first[key] + MARGINS[key[1]]]
