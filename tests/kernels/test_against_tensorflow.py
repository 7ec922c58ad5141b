import json

import pytest

from eagerfleet_worker.numpy_engine.kernels.table import FAMILIES
from tests.kernels import comparing, edges
from tests.kernels.cases import CASES
from tools import generate_ops

FAMILY_OF = json.loads(FAMILIES.read_text())
# They need files, and test_checkpoints.py compares them.
FILE_OPS = {"SaveV2", "RestoreV2", "MergeV2Checkpoints", "ReadFile", "WriteFile"}


def test_every_kernel_has_a_comparison():
    assert set(CASES) | FILE_OPS == set(FAMILY_OF)


@pytest.mark.parametrize("family", sorted(set(FAMILY_OF.values())))
def test_values_types_and_error_codes_match(apart, family):
    for op in sorted(op for op in CASES if FAMILY_OF[op] == family):
        differences, calls_with_values = apart(comparing.compare, op)
        assert not differences, differences[0]
        assert calls_with_values, f"TensorFlow refused every call of {op}"


@pytest.mark.parametrize("group", edges.GROUPS)
def test_the_edges_of_domains_match(apart, group):
    assert apart(edges.differences, group) == []


@pytest.mark.parametrize("path", generate_ops.GENERATED, ids=lambda path: path.name)
def test_generated_files_are_current(apart, path):
    is_current = apart(generate_ops.GENERATED[path]) == path.read_text()
    assert is_current, "run tools/generate_ops.py"
