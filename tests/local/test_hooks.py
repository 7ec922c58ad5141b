"""The code that runs in the user's Python, and the settings that an agent is started with."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from eagerfleet_hooks import channel
from eagerfleet_proto.control.version import PROTOCOL

# `make integration` installs it.
OLDEST_PYTHON = Path(__file__).parents[2] / ".python-oldest/bin/python"
MESSAGES = [channel.Update(b"\0\xff\n", "worker/1", b""), channel.Fork({"A": "é\n\udcff"}), channel.Ping()]


@pytest.mark.parametrize("message", MESSAGES)
def test_a_message_is_one_line_and_arrives_as_it_was_sent(message):
    line = channel.encode(message)
    assert (line.count(b"\n"), channel.decode(line)) == (1, message)


@pytest.mark.slow
def test_the_hooks_run_in_the_oldest_python_and_put_nothing_of_ours_on_its_path(run):
    modules = [f"eagerfleet_hooks.{file.stem}" for file in Path(channel.__file__).parent.glob("[a-z]*.py")]
    program = """
import importlib.util, sys
found = [importlib.util.find_spec(name) for name in ("eagerfleet_worker", "boot")]
print("python", *sys.version_info[:2], "sees", found)
"""
    cluster = run({"worker": {"command": [str(OLDEST_PYTHON), "-c", program], "preload": modules}})
    assert cluster.end() == 0
    assert cluster.matches(r"python 3 8 sees \[None, None\]")


@pytest.mark.parametrize(
    ("config", "complaint"),
    [({"protocol": PROTOCOL, "of_tomorrow": True}, "of_tomorrow"), ({"protocol": PROTOCOL + 1}, "protocol")],
)
def test_an_agent_refuses_settings_that_it_would_have_to_ignore(tmp_path, config, complaint):
    env = {"EAGERFLEET_AGENT": json.dumps(config), "EAGERFLEET_LAST_WORDS": str(tmp_path / "words")}
    result = subprocess.run([sys.executable, "-m", "eagerfleet_worker.agent"], env=os.environ | env)
    assert result.returncode == 1
    assert complaint in (tmp_path / "words").read_text()
