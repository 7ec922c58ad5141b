"""The memory limit and the count of kills, in each of the ways that a process gets to see its cgroup."""

import pytest

from eagerfleet_proto import cgroup

V2 = "1 0 0:1 {root} {top} rw shared:4 - cgroup2 cgroup2 rw"
V1 = "1 0 0:1 / {top}/../cpu rw - cgroup cgroup rw,cpu\n2 0 0:2 {root} {top} rw - cgroup cgroup rw,memory"


def v2(limit, kills):
    return {"memory.max": limit, "memory.events": f"oom 9\noom_kill {kills}\noom_group_kill 8"}


def v1(limit, kills):
    return {"memory.limit_in_bytes": limit, "memory.oom_control": f"oom_kill_disable 0\noom_kill {kills}"}


LAYOUTS = {
    "a container": ("0::/", V2, "/", {"": v2(100, 3)}),
    "a privileged container": ("0::/pods/a:b", V2, "/", {"pods": v2(900, 7), "pods/a:b": v2(100, 3)}),
    "a limit further up": ("0::/user/shell", V2, "/", {"user": v2(100, 7), "user/shell": v2("max", 3)}),
    "a group without the controller": ("0::/user/shell", V2, "/", {"user": v2(100, 3), "user/shell": {}}),
    "a container on v1": ("4:memory:/pods/a\n1:cpu:/\n0::/", V1, "/pods/a", {"": v1(100, 3)}),
    "a host on v1": ("4:memory:/user\n1:cpu:/\n0::/", V1, "/", {"": v1(2**63 - 4096, 7), "user": v1(100, 3)}),
}


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    def write(groups, mounts, root, folders):
        top = tmp_path / "sys fs"
        (tmp_path / "cgroup").write_text(f"{groups}\n")
        (tmp_path / "mountinfo").write_text(mounts.format(root=root, top=str(top).replace(" ", r"\040")) + "\n")
        for folder, files in folders.items():
            (top / folder).mkdir(parents=True)
            for name, content in files.items():
                (top / folder / name).write_text(f"{content}\n")

    monkeypatch.setattr(cgroup, "PROC", tmp_path)
    return write


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_group_of_the_process_is_followed(lay_out, layout):
    lay_out(*LAYOUTS[layout])
    assert (min(cgroup.memory_limits()), cgroup.oom_kills()) == (100, 3)


def test_a_group_that_is_out_of_sight_has_no_limit(lay_out):
    assert (cgroup.memory_limits(), cgroup.oom_kills()) == ([], 0)
    lay_out("0::/../other", V2, "/", {"": v2(100, 3)})
    assert (cgroup.memory_limits(), cgroup.oom_kills()) == ([], 0)
