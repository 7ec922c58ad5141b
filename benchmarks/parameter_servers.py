"""A recommender's lost `ps` and its resizes under `recoverFrom: Memory`, beside the default recovery.

python -m benchmarks.parameter_servers [small] [large] [tensorflow] [numpy]
"""

import contextlib
import itertools
import socket
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from tests.support import recsys
from tests.support.local import LocalCluster, find_task
from tests.support.waiting import eventually

AT = r'worker/(\d)\] AT "(\S+)"'
# The large one has 16 Mi rows of 16 floats, and as much again for Adagrad, which changes only a batch's rows.
MODELS = {
    "small": {},
    "large": {"USERS": str(1 << 24), "OPT": "adagrad", "LEGACY_OPT": "1", "SAVE_STEPS": "1000000"},
}
ENGINES = ("tensorflow", "numpy")
SHARD_BYTES = 1 << 30
WARM_UP_SECONDS = {"small": 1, "large": 15}
KILLS = {"small": 3, "large": 1}
TURNS, TURN_SECONDS = {"small": 4, "large": 6}, {"small": 2.5, "large": 10}


def times_since(cluster, began, worker="0"):
    return [at for each in cluster.matches(AT) if (at := float(each[2])) > began and each[1] == worker]


def longest_pause(cluster, fault, is_over):
    """When the fault was, and the start and the end of worker 0's longest pause from then until it is over."""
    cluster.ready(600)
    recsys.await_steps(cluster)
    began = time.time()
    is_over(fault())
    recsys.await_steps(cluster)
    return began, *max(itertools.pairwise([began, *times_since(cluster, began)]), key=lambda gap: gap[1] - gap[0])


def measure_faults(cluster, model):
    kills, resizes = [], []
    for number in range(KILLS[model]):
        began, _, ended = longest_pause(
            cluster, lambda number=number: cluster.kill(f"ps/{number % 2}"), lambda old: cluster.recovered(old, 600)
        )
        kills.append(ended - began)
    for size in (3, 2) if model == "small" else ():
        _, start, end = longest_pause(
            cluster, lambda size=size: cluster.scale("worker", size), lambda _: cluster.ready()
        )
        resizes.append(end - start)
    return [statistics.median(kills), *resizes]


def steps_a_second(clusters, model):
    """The two take turns, and a chief that is stopped gives no work. A turn is shorter than `failureTimeout`."""
    chiefs = [psutil.Process(find_task(each.status(), "chief/0")["enginePid"]) for each in clusters]
    counts, seconds = [0] * len(clusters), TURN_SECONDS[model]
    for chief in chiefs:
        chief.suspend()
    for _, (number, chief) in itertools.product(range(TURNS[model]), enumerate(chiefs)):
        began = time.time()
        chief.resume()
        time.sleep(seconds)
        chief.suspend()
        counts[number] += sum(len(times_since(clusters[number], began, worker)) for worker in "01")
    for chief in chiefs:
        chief.resume()
    return [count / (TURNS[model] * seconds) for count in counts]


@contextlib.contextmanager
def running(model, engine, source):
    with tempfile.TemporaryDirectory() as name:
        jobs = recsys.jobs(Path(name), engine, TIMES="1", **MODELS[model])
        with LocalCluster(name, jobs, recoverFrom=source, failureTimeout="2m") as cluster:
            cluster.ready(600)
            eventually(lambda: cluster.matches("chief/0] SAVED"), 600)
            # The first copy is made once, and is no part of the steady cost.
            time.sleep(WARM_UP_SECONDS[model])
            yield cluster


@contextlib.contextmanager
def stopped(cluster):
    chief = psutil.Process(find_task(cluster.status(), "chief/0")["enginePid"])
    chief.suspend()
    yield
    chief.resume()


def bare_socket_seconds():
    data, room = bytes(range(256)) * (SHARD_BYTES >> 8), memoryview(bytearray(b"x") * SHARD_BYTES)
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as sender:
        with server.accept()[0] as receiver:
            began = time.perf_counter()
            threading.Thread(target=sender.sendall, args=(data,)).start()
            while room:
                room = room[receiver.recv_into(room) :]
        return time.perf_counter() - began


def compare(model, engine):
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(running(model, engine, "Memory"))
        with stopped(ours):
            default = stack.enter_context(running(model, engine, "Checkpoint"))
        rates = steps_a_second([ours, default], model)
        with stopped(default):
            repairs = measure_faults(ours, model)
        recsys.assert_one_chief(ours)
        back = max(each["secondsRolledBack"] for each in ours.status()["failures"])
        ours.__exit__()
        restarts = measure_faults(default, model)
    titles = ("`ps` killed, to the next step, s", "A worker is added, pause, s", "A worker is removed, pause, s")
    rows = [*zip(titles, repairs, restarts, strict=False), ("Steps a second", *rates)]
    lines = [f"| {title} | {new:.3g} | {old:.3g} | {new / old:.2f} |" for title, new, old in rows]
    return [f"| {model}, {engine} {line}" for line in (*lines, f"| Most seconds rolled back | {back} | | |")]


def main(words):
    if not set(words) <= {*MODELS, *ENGINES}:
        sys.exit(__doc__)
    models, engines = ([each for each in kind if each in words] or kind for kind in (MODELS, ENGINES))
    print("| Job | Measure | `Memory` | Default | Ratio |\n|---|---|---|---|---|")
    for model, engine in itertools.product(models, engines):
        with contextlib.redirect_stdout(sys.stderr):
            lines = compare(model, engine)
        print(*lines, sep="\n", flush=True)
    if "large" in models:
        print(f"One shard on a bare socket: {bare_socket_seconds():.2f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
