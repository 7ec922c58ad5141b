"""The local part of docs/first-job.md. tests/e2e has the rest."""

import pytest

from tests.support import walkthrough


@pytest.mark.slow
def test_the_commands_take_a_script_through_a_drill_and_a_run(tmp_path):
    (folder := tmp_path / "work").mkdir()
    _, drill, _, status, logs, timeline = walkthrough.follow(walkthrough.LOCAL, folder, TMPDIR=str(tmp_path))
    assert ("It survives" in drill, drill.count(" Memory ")) == (True, 3)
    assert ("Succeeded" in status, "step 200" in status) == (True, True)
    assert "[worker/0] done" in logs
    assert timeline.startswith("no failures")
