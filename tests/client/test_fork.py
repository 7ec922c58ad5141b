"""A child that inherits a context."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import json, os, sys
import eagerfleet as ef

with ef.Context() as ctx:
    ctx.set_server_def(json.loads(sys.argv[1]))
    six = ctx.variable(3) * 2
    if not os.fork():
        try:
            six + 1
        except ef.Error as error:
            print(error)
        sys.exit()
    os.wait()
    print(int(six + 2))
"""


@pytest.mark.slow
def test_a_forked_child_can_neither_use_nor_close_its_parents_context(shared_engines):
    command = [sys.executable, "-c", PROGRAM, json.dumps(shared_engines.cluster)]
    refusal, value = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert ("after a fork" in refusal, value) == (True, "8")
