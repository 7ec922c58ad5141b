"""All-reduce of float32 through `ef.join()`, beside torch.distributed with gloo and TensorFlow's ring.

    python -m benchmarks.allreduce --torch-python VENV/bin/python

Ours and gloo reduce in place. TensorFlow leaves its input alone, and returns a new tensor.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from eagerfleet_runtime.reservation import Reservation
from tests.support.local import LocalCluster

MEMBER = str(Path(__file__).with_name("allreduce_member.py"))
KIB, MIB = 1 << 10, 1 << 20
SIZES = [4 * KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB, 256 * MIB]
TITLES = {"eagerfleet": "eagerfleet", "gloo": "gloo", "tensorflow": "TensorFlow"}
ROUND_SECONDS = 0.1
PATIENCE = 300


def start_members(stack, processes, pythons):
    """The lines to each library's processes, once all are ready."""
    directory = stack.enter_context(tempfile.TemporaryDirectory())
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(PATIENCE)
    port = str(listener.getsockname()[1])
    worker = {"replicas": processes, "command": [sys.executable, MEMBER, "eagerfleet", port]}
    stack.enter_context(LocalCluster(directory, {"worker": worker}, failureTimeout="120s"))

    addresses = [f"127.0.0.1:{stack.enter_context(Reservation('127.0.0.1')).port}" for _ in range(processes)]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TF_CPP_MIN_LOG_LEVEL": "3"}
    for library, python in pythons.items():
        for rank in range(processes):
            place = {"rank": rank, "size": processes, "file": f"{directory}/gloo", "addresses": addresses}
            member = stack.enter_context(subprocess.Popen([python, MEMBER, library, port, json.dumps(place)], env=env))
            stack.callback(member.kill)

    lines = {library: [] for library in ["eagerfleet", *pythons]}
    for _ in range(processes * len(lines)):
        link = stack.enter_context(listener.accept()[0])
        link.settimeout(PATIENCE)
        line = stack.enter_context(link.makefile("rw", 1))
        lines[line.readline().strip()].append(line)
    return lines


def ask(members, request):
    for member in members:
        print(request, file=member, flush=True)
    answers = [member.readline() for member in members]
    if not all(answers):
        raise SystemExit(f"a process ended during `{request}`")
    return [json.loads(answer) for answer in answers]


def measure(lines, size, rounds):
    """The median seconds of each library, and how many buffers of memory eagerfleet took besides its input."""
    repeats, extra = {}, {}
    for library, members in lines.items():
        answers = ask(members, f"prepare {size}")
        if any(answer["sums"] != [len(members)] * 2 for answer in answers):
            raise SystemExit(f"{library} gave wrong sums: {answers}")
        extra[library] = max(answer["extra"] for answer in answers) / size
        repeats[library] = 1 if size >= 64 * MIB else max(int(ROUND_SECONDS / max(ask(members, "time 3"))), 3)
    times = {library: [] for library in lines}
    for _ in range(rounds if size <= 64 * MIB else min(rounds, 3)):
        for library, members in lines.items():
            times[library].append(max(ask(members, f"time {repeats[library]}")))
    return {library: statistics.median(each) for library, each in times.items()}, extra["eagerfleet"]


def format_row(processes, size, times, extra):
    ours, *baselines = times.values()
    cells = [
        processes,
        f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB",
        *(f"{seconds * 1e3:.{3 if seconds < 0.01 else 1}f}" for seconds in times.values()),
        *(f"{ours / seconds:.2f}" for seconds in baselines),
        f"{extra:.2f}",
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch-python", help="a Python that has torch and NumPy; without it, gloo is left out")
    parser.add_argument("--no-tensorflow", action="store_true")
    parser.add_argument("--processes", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    pythons = {"gloo": options.torch_python, "tensorflow": not options.no_tensorflow and sys.executable}
    pythons = {library: python for library, python in pythons.items() if python}

    titles = ["Processes", "Size", *(f"{TITLES[library]}, ms" for library in ["eagerfleet", *pythons])]
    titles += [*(f"Ratio to {TITLES[library]}" for library in pythons), "Further memory, buffers"]
    table = sys.stdout
    print("| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|", flush=True)
    for processes in options.processes:
        with redirect_stdout(sys.stderr), ExitStack() as stack:
            lines = start_members(stack, processes, pythons)
            for size in SIZES:
                print(format_row(processes, size, *measure(lines, size, options.rounds)), file=table, flush=True)


if __name__ == "__main__":
    main()
