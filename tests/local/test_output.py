"""What becomes of a task's output: in the log of `run`, and in status."""

import json
import sys

from eagerfleet_proto.stubs.control_pb2 import SecretSources
from eagerfleet_worker.agent.runners.masking import masked


def python(code, **job):
    return {"command": [sys.executable, "-c", f"import os, sys, time\n{code}"], **job}


def test_no_secret_and_no_control_character_reaches_status_or_the_terminal(run):
    program = r"""
print(os.environ["EAGERFLEET_TOKEN"].split(".")[1], os.environ["DB_PASSWORD"], "\x1b[2J\x1b]0;title\x07\x1bc\x9b end")
sys.exit(3)
"""
    cluster = run({"worker": python(program, env={"DB_PASSWORD": "hunter 22"})})
    status = cluster.wait(lambda status: status["reason"] == "BackOff")
    assert status["failures"][0]["lastLines"] == r"*** *** \x1bc\x9b end"
    shown = [json.dumps(status), *(cluster.cli(command).stdout for command in ("status", "explain", "timeline"))]
    assert "end" in shown[2]
    assert not any("hunter" in text for text in shown)
    assert all(line.isprintable() for text in (*shown, *cluster.lines) for line in text.split("\n"))


def test_secrets_are_found_in_variables_and_files_and_in_their_usual_spellings(tmp_path):
    (tmp_path / "pem").write_text("-----BEGIN-----\nQUJDREVGR0hJSktMTU5PUFFS\nU1RVVldYWVowMTIzNDU2Nzg5\n")
    sources = SecretSources(variables=["A"], prefixes=["DB"], plain_variables=["DB_NAME"], paths=[str(tmp_path)])
    env = {"A": 'a "b"\\c', "DB_URL": "pg://me:sesame@db", "DB_NAME": "plain", "HOME": "/home/me", "OTHER": "fine"}
    text = 'a "b"\\c, a \\"b\\"\\\\c, a%20%22b%22%5Cc, sesame, U1RVVldYWVowMTIzNDU2Nzg5, plain /home/me fine'
    assert masked(text, sources, env) == "***, ***, ***, ***, ***, plain /home/me fine"


def test_output_that_is_no_utf_8_is_cut_to_fit_the_report(run):
    cluster = run({"worker": python("os.write(1, b'\\xff' * 2000); sys.exit(3)")})
    failure = cluster.wait(lambda status: status["failures"])["failures"][0]
    assert 1000 < len(failure["lastLines"].encode()) <= 1024


def test_a_progress_bar_shows_before_its_line_ends(run):
    cluster = run(
        {"worker": python("for n in range(6000): print(f'\\rstep {n}', end='', flush=True); time.sleep(0.1)")}
    )
    cluster.wait_for_line(r"^\[worker/0\] step \d+$", count=2)
