"""Users' programs: their environment, their restarts and their end."""

import contextlib
import json
import resource
import signal
import socket
import sys
import textwrap

import psutil
import pytest

from eagerfleet_proto.rpc import join_address
from eagerfleet_worker.agent.forwarder import MAX_CALLERS_PER_SLOT
from tests.support.local import find_task, is_alive, is_ready
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

PRELUDE = """
import json, os, signal, sys, time
config = json.loads(os.environ["TF_CONFIG"])
job, index = config["task"]["type"], config["task"]["index"]
"""
IDLE = "print('started', os.environ['TF_CONFIG']); time.sleep(600)"


def python(code, **job):
    return {"command": [sys.executable, "-c", PRELUDE + textwrap.dedent(code)], **job}


def configs(cluster, task, count=1):
    cluster.wait_for_line(rf"^\[{task}\] started", count=count)
    return [json.loads(match[1]) for match in cluster.matches(rf"^\[{task}\] started (.*)")]


def restarts(status):
    return {f"{task['job']}/{task['index']}": task["restarts"] for task in status["tasks"]}


def test_text_stays_text(run):
    words = ["$(HOME)", "$HOME; echo `x`", "{{ a }}", "--help", "é \\n"]
    command = [sys.executable, "-c", "import os, sys; print(ascii([*sys.argv[1:], os.environ['TEXT']]))", *words]
    cluster = run({"worker": {"command": command, "env": {"TEXT": "$(A) ${B}"}}})
    assert cluster.end() == 0
    assert f"[worker/0] {[*words, '$(A) ${B}']!a}" in cluster.lines


def test_a_crash_is_reported_with_its_code_and_last_lines_and_its_whole_tree_is_dead_before_the_restart(run, tmp_path):
    program = f"""
        import fcntl
        lock = open({str(tmp_path / "lock")!r}, "a")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if lock.tell():
            time.sleep(600)
        print("once", file=lock, flush=True)
        if not os.fork():
            os.setsid()
            time.sleep(600)
        sys.exit("out of cheese")
    """
    cluster = run({"worker": python(program)})
    status = cluster.wait(
        lambda status: is_ready(status) and status["failures"] and "recoverySeconds" in status["failures"][0]
    )
    (failure,) = status["failures"]
    assert (failure["message"], failure["lastLines"]) == ("its command exited with code 1", "out of cheese")
    eventually(lambda: len(cluster.processes()) == 4, what="janitor, coordinator, agent and command")
    assert not cluster.matches("BlockingIOError")


@pytest.mark.parametrize(
    ("job", "starts", "reason"), [({}, 3, "BackoffLimitExceeded"), ({"finalExitCodes": [3]}, 1, "FinalExitCode")]
)
@pytest.mark.parametrize("scope", ["Task", "Cluster"])
def test_a_program_that_always_fails_gets_its_restarts_and_no_more(run, job, starts, reason, scope):
    cluster = run({"worker": python("print('started'); sys.exit(3)", **job)}, backoffLimit=2, restartScope=scope)
    assert (cluster.end(), len(cluster.matches(r"\] started"))) == (1, starts)
    assert cluster.matches(f"{reason}: .*code 3")


def test_a_program_that_is_not_there_is_named(run):
    cluster = run({"worker": {"command": ["no-such-program"]}}, backoffLimit=0)
    assert cluster.end() == 1
    assert cluster.matches("cannot run no-such-program: No such file")


def test_success_is_the_chiefs_waits_for_the_evaluator_and_reruns_no_finished_task(run, tmp_path):
    def after(name):
        return f"""
            print("started", os.environ["TF_CONFIG"])
            while not os.path.exists({str(tmp_path / name)!r}):
                time.sleep(0.01)
            print("done")
        """

    cluster = run(
        {"chief": python(after("a")), "ps": python(IDLE), "worker": python(after("")), "evaluator": python(after("b"))}
    )
    cluster.wait(lambda status: status["jobs"]["worker"]["succeeded"] and status["phase"] == "Ready")
    assert sorted(configs(cluster, "chief/0")[0]["cluster"]) == ["chief", "ps", "worker"]
    assert "evaluator" in configs(cluster, "evaluator/0")[0]["cluster"]
    (tmp_path / "a").touch()
    status = cluster.wait(lambda status: status["jobs"]["chief"]["succeeded"])
    assert [task["state"] for task in status["tasks"]] == ["Succeeded", "Ready", "Ready", "Succeeded"]
    (tmp_path / "b").touch()
    assert cluster.end() == 0
    assert cluster.matches(r"\[evaluator/0\] done")
    assert len(configs(cluster, "worker/0")) == 1


def test_the_evaluator_can_be_listed(run):
    cluster = run({"worker": python(IDLE), "evaluator": python(IDLE, inTfConfig=True)})
    assert sorted(configs(cluster, "worker/0")[0]["cluster"]) == ["evaluator", "worker"]


def test_a_deadline_fires_by_itself(run):
    cluster = run({"worker": python(IDLE)}, activeDeadline="1s")
    assert cluster.end() == 1
    assert cluster.matches("DeadlineExceeded")


def test_a_program_that_neither_prints_nor_beats_is_restarted(run):
    beating = "import eagerfleet as ef\nwhile True: ef.beat(); time.sleep(0.05)"
    printing = "while True: print(end='.'); time.sleep(0.05)"
    jobs = {"stuck": "time.sleep(600)", "beating": beating, "printing": printing}
    cluster = run({name: python(code, progressTimeout="3s", preload=["eagerfleet"]) for name, code in jobs.items()})
    status = cluster.wait(lambda status: len(status["failures"]) >= 2)
    assert {(failure["task"], failure["reason"]) for failure in status["failures"]} == {("stuck/0", "Hung")}


def test_signals_are_passed_on_and_an_exit_0_on_eviction_is_not_success(run):
    program = f"""
        signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"usr1\\n"))
        signal.signal(signal.SIGTERM, lambda *_: (os.write(1, b"saved\\n"), sys.exit(0)))
        {IDLE}
    """
    cluster = run({"worker": python(program)}, backoffLimit=0, addressing="Direct")
    configs(cluster, "worker/0")
    cluster.kill("worker/0", signal.SIGUSR1)
    cluster.wait_for_line("usr1")
    old = cluster.kill("worker/0", signal.SIGTERM)
    cluster.wait_for_line("saved")
    assert find_task(cluster.recovered(old), "worker/0")["state"] == "Ready"


def test_parameter_server_jobs_restart_only_what_they_must(run):
    cluster = run(
        {"chief": python(IDLE), "ps": python(IDLE), "worker": python(IDLE, replicas=2, spares=1)}, backoffLimit=0
    )
    cluster.ready()
    configs(cluster, "worker/1")
    status = cluster.recovered(cluster.kill("worker/1"))
    assert restarts(status) == {"chief/0": 0, "ps/0": 0, "worker/0": 0, "worker/1": 1}
    first, second = configs(cluster, "worker/1", count=2)
    assert first == second
    configs(cluster, "chief/0")
    status = cluster.recovered(cluster.kill("ps/0"))
    assert restarts(status) == {"chief/0": 1, "ps/0": 1, "worker/0": 0, "worker/1": 1}
    configs(cluster, "chief/0", count=2)
    cluster.scale("worker", 1)
    assert restarts(cluster.ready()) == {"chief/0": 2, "ps/0": 1, "worker/0": 0}
    assert configs(cluster, "chief/0", count=3)[-1]["cluster"]["worker"] == first["cluster"]["worker"][:1]


def test_a_joint_restart_kills_all_before_any_starts_and_moves_to_new_ports(run, tmp_path):
    program = f"""
        import fcntl, glob
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        attempt = os.path.join({str(tmp_path)!r}, "attempt " + " ".join(config["cluster"]["worker"]))
        fcntl.flock(own := open(attempt, "w"), fcntl.LOCK_SH)
        for other in set(glob.glob(os.path.join({str(tmp_path)!r}, "attempt *"))) - {{attempt}}:
            # An attempt that still has a process still has a shared lock.
            with open(os.path.join({str(tmp_path)!r}, "turn"), "w") as turn, open(other) as file:
                fcntl.flock(turn, fcntl.LOCK_EX)
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        {IDLE}
    """
    cluster = run({"worker": python(program, replicas=3)}, restartScope="Cluster")
    first = cluster.ready()
    for count, process in enumerate(("enginePid", "pid"), 1):
        assert all(configs(cluster, f"worker/{index}", count) for index in range(3))
        status = cluster.recovered(cluster.kill("worker/1", process=process))
        assert set(restarts(status).values()) == {count}
    seen = [config["cluster"]["worker"] for config in configs(cluster, "worker/0", count=3)]
    assert seen[-1] == [task["address"] for task in status["tasks"]]
    assert seen[0][0] != seen[1][0] != seen[2][0]
    assert find_task(status, "worker/0")["pid"] == find_task(first, "worker/0")["pid"]
    assert len(status["failures"]) == 2


@pytest.mark.parametrize("form", [["main.py"], ["-u", "-W", "ignore", "main.py"], ["-m", "main"]])
def test_with_preload_each_start_is_a_fork_that_sees_what_a_fresh_python_would(run, tmp_path, monkeypatch, form):
    (tmp_path / "heavy.py").write_text("print('importing')")
    report = "print('started', json.dumps([__name__, sys.argv[1:], job, numpy.random.random()])); time.sleep(600)"
    (tmp_path / "main.py").write_text(f"{PRELUDE}\nimport heavy, numpy\n{report}")
    monkeypatch.chdir(tmp_path)
    cluster = run({"worker": {"command": [sys.executable, *form, "-x", "y"], "preload": ["heavy", "numpy.random"]}})
    configs(cluster, "worker/0")
    cluster.recovered(cluster.kill("worker/0", process="enginePid"))
    first, second = configs(cluster, "worker/0", count=2)
    assert first[:3] == second[:3] == ["__main__", ["-x", "y"], "worker"]
    assert first[3] != second[3]
    assert len(cluster.matches("importing")) == 1

    program = psutil.Process(find_task(cluster.ready(), "worker/0")["enginePid"])
    program.parent().kill()
    configs(cluster, "worker/0", count=3)
    assert (is_alive(program), len(cluster.matches("importing"))) == (False, 2)


def stable_address(cluster):
    host, port = configs(cluster, "chief/0")[0]["cluster"]["ps"][0].split(":")
    return host, int(port)


def greeted(address):
    connection = socket.create_connection(address, timeout=60)
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
    assert connection.recv(9, socket.MSG_WAITALL)[3] == 4, "an HTTP/2 server answers with its settings"
    return connection


def test_a_stable_address_takes_its_callers_and_no_more_under_the_usual_limit_on_files(run):
    cluster = run({"chief": python(IDLE), "ps": {}})
    cluster.ready()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(cluster.process.pid, resource.RLIMIT_NOFILE, (1024, hard))
    cluster.recovered(cluster.kill("ps/0"))
    address = stable_address(cluster)
    with contextlib.ExitStack() as callers:
        for _ in range(MAX_CALLERS_PER_SLOT):
            callers.enter_context(greeted(address))
        assert callers.enter_context(socket.create_connection(address, timeout=60)).recv(1) == b""


def test_a_stable_address_leads_to_the_present_holder_and_is_closed_when_it_changes(run):
    cluster = run({"chief": python(IDLE), "ps": {}}, failureTimeout="2s")
    cluster.ready()
    address = stable_address(cluster)
    assert join_address(*address) != find_task(cluster.status(), "ps/0")["address"]
    with greeted(address) as connection:
        old = cluster.kill("ps/0", signal.SIGSTOP, "enginePid")
        while connection.recv(4096):
            pass
    cluster.recovered(old)
    greeted(address).close()
