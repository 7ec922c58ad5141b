"""Stock TensorFlow tasks with the coordinator as their leader."""

import pytest

from tests.coordination.pages import examples_in
from tests.coordination.puppets import puppets

pytestmark = pytest.mark.slow

START = f"exec({examples_in('coordination.md')[1]!r}, globals())"
SUM = """int(tf.raw_ops.CollectiveReduceV2(
    input=2.0, group_size=2, group_key=1, instance_key=1, ordering_token=[], merge_op='Add', final_op='Id'
))"""
STATES = "[str(state) for state in leader.get_task_states([('worker', 2)])]"


def test_stock_tasks_share_keys_pass_barriers_and_see_failures(tmp_path):
    with puppets(tmp_path, 2, preload=()) as troupe, troupe.coordinate() as outside:
        assert troupe.each(range(2), START) == [None, None]
        assert troupe[0](STATES) == ["None", "None"]
        assert troupe.each(range(2), SUM) == [4, 4]

        troupe[0].start("leader.get_config_key_value('from/tensorflow', 60_000)")
        troupe[1]("leader.set_config_key_value('from/tensorflow', 'hello')")
        assert (troupe[0].result(), outside.get("from/tensorflow")) == ("hello", b"hello")
        assert "AlreadyExistsError" in str(troupe[0]("leader.set_config_key_value('from/tensorflow', 'again')"))
        troupe[0]("leader.delete_config_key_value('from')")
        assert outside.list() == {}

        assert troupe.each(range(2), "leader.wait_at_barrier('first', 60_000)") == [None, None]
        assert "waiting for worker/1" in str(troupe[0]("leader.wait_at_barrier('alone', 50)"))
        troupe[0].start("leader.wait_at_barrier('across', 120_000)")
        troupe.cluster.coordinator().kill()
        assert troupe[1]("leader.wait_at_barrier('across', 120_000)") is troupe[0].result() is None

        troupe[0].start("leader.wait_at_barrier('never', 600_000)")
        troupe[1].kill()
        assert "1 was lost" in str(troupe[0].result())
        assert "/job:worker/replica:0/task:1 was lost" in troupe[0](STATES)[1]
