"""The moments in an elastic run that random kills seldom hit."""

import pytest

import eagerfleet as ef
from tests.coordination.puppets import puppets

COUNT = "lambda step, state: {'n': state['n'] + group.all_reduce(1)}"
END_OF_BLOCK = "group.__exit__(None, None, None)"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with puppets(tmp_path_factory.mktemp("elastic"), 2) as troupe:
        troupe.each(range(2), "(group := ef.join()).check()")
        yield troupe


def start(troupe):
    """Each proposes another state."""
    troupe.each(range(2), "(elastic := ef.Elastic(group, {'n': 100 * group.rank})).step")


def run(until, step=COUNT):
    return f"list(elastic.run({step}, {until})), int(elastic.state['n'])"


def test_members_start_from_the_furthest_proposal(shared):
    start(shared)
    assert shared.each(range(2), run(2)) == [([1, 2], 4)] * 2
    shared.each(range(2), "(elastic := ef.Elastic(group, {'n': 100 * group.rank}, step=5 * group.rank)).step")
    assert shared.each(range(2), run(6)) == [([6], 102)] * 2


def test_a_step_that_one_survivor_finished_counts_for_all_and_is_not_taken_again(shared):
    start(shared)
    shared[0].start(run(2, "lambda step, state: {'n': state['n'] + (step + 1) * 10 + 0 * group.all_reduce(0)}"))
    # Rank 1 is cut off between the collective and its result. Only its peer can have told it the right one.
    cut_off = "(group.all_reduce(0), step == 0 and (group.abort(), group.check()), {'n': state['n'] + 20})[-1]"
    assert shared[1](run(2, f"lambda step, state: {cut_off}")) == shared[0].result() == ([1, 2], 30)


def test_a_newcomer_catches_up_with_peers_in_a_later_run(shared):
    start(shared)
    shared.each(range(2), run(2))
    shared[0].kill()
    shared[1].start(run(4))
    shared.meet(0)
    shared[0]("(group := ef.join()).check(), (elastic := ef.Elastic(group, {'n': 0})).step")
    assert shared[0](run(2)) == ([], 4)
    assert shared[0](run(4)) == shared[1].result() == ([3, 4], 8)


def test_a_member_whose_step_failed_alone_does_not_stay_a_step_behind(shared):
    start(shared)
    add_step = "state['n'] + group.all_reduce(10 ** step)"
    shared[0].start(run(3, f"lambda step, state: {{'n': {add_step}}}"))
    assert "ZeroDivisionError" in str(shared[1](run(3, f"lambda step, state: {{'n': int({add_step}) // step}}")))
    assert shared[1](run(3, f"lambda step, state: {{'n': {add_step}}}"))[1] == shared[0].result()[1] == 222


@pytest.mark.parametrize("fault", ["killed", "crashed"])
def test_the_successor_of_a_member_that_was_saving_gets_the_final_state(shared, fault):
    start(shared)
    shared.each(range(2), run(2))
    shared[1].start(END_OF_BLOCK)
    if fault == "killed":
        shared[0].kill()
        shared.meet(0)
    else:
        shared[0]("group.__exit__(OSError, OSError(), None)")
    shared[0]("(group := ef.join(timeout=60)).check(), (elastic := ef.Elastic(group, {'n': 0})).step")
    assert shared[0](run(2)) == ([], 4)
    assert [shared[0](END_OF_BLOCK), shared[1].result()] == [None, None]
    shared.each(range(2), "(group := ef.join()).check()")


@pytest.mark.parametrize("call", ["group.close()", "group.barrier()"])
def test_a_finished_member_does_not_wait_for_one_that_closes_or_works_on(shared, call):
    start(shared)
    shared.each(range(2), run(1))
    shared[1].start(END_OF_BLOCK)
    assert isinstance(shared[0](call), ef.MembershipChanged) == ("barrier" in call)
    assert shared[1].result() is None
    shared.each(range(2), "group.close(), (group := ef.join()).check()")


def test_a_state_is_read_only_and_keeps_its_layout(shared):
    start(shared)
    for error in shared.each(range(2), run(1, "lambda step, state: state['n'].fill(0)")):
        assert "read-only" in str(error)
    for error in shared.each(range(2), run(1, "lambda step, state: {'n': 0.5}")):
        assert isinstance(error, ef.CollectiveError)
    for error in shared.each(range(2), f"list(ef.Elastic(group, {{str(group.rank): 0}}).run({COUNT}, 1))"):
        assert "differ" in str(error)


def test_a_step_cannot_change_the_state_through_a_buffer_that_it_returned_before(shared):
    shared.each(range(2), "(buffer := np.zeros(2), elastic := ef.Elastic(group, {'n': buffer[:1]})) and None")
    fails_second = "lambda step, state: (buffer.fill(step + 5), 1 // (1 - step), {'n': buffer[:1]})[-1]"
    assert all("ZeroDivision" in str(each) for each in shared.each(range(2), f"list(elastic.run({fails_second}, 2))"))
    assert shared.each(range(2), "elastic.step, elastic.state['n'].tolist()") == [(1, [5])] * 2
    shared.each(range(2), "(elastic := ef.Elastic(group, {'n': buffer})).step")
    reuses = "lambda step, state: (buffer.fill(step), {'n': buffer})[-1]"
    assert all("read-only" in str(each) for each in shared.each(range(2), f"list(elastic.run({reuses}, 2))"))


def test_a_newcomer_does_not_start_over_when_its_peers_have_finished(tmp_path):
    with puppets(tmp_path, 2) as troupe:
        troupe[1].start("os._exit(0)")
        assert troupe[0]("(group := ef.join()).size, (elastic := ef.Elastic(group, {'n': 0})).step") == (1, 0)
        assert troupe[0](f"list(elastic.run({COUNT}, 3)), elastic.step") == ([], 0)
        assert isinstance(troupe[0]("elastic.state"), ef.StateLostError)
        troupe[0]("(elastic := ef.Elastic(group, {'n': 6}, step=3)).step")
        assert troupe[0](run(3)) == ([], 6)


@pytest.mark.slow
def test_waiting_for_a_peer_that_saves_counts_as_progress_and_ends_at_the_timeout(tmp_path):
    with puppets(tmp_path, 2) as troupe:
        troupe.each(range(2), "(group := ef.join(timeout=3)).check()")
        start(troupe)
        troupe.each(range(2), run(1))
        troupe[1](f"os.environ.update(EAGERFLEET_BEAT_FILE={str(tmp_path / 'beat')!r})")
        assert troupe[1](END_OF_BLOCK) is None
        assert (tmp_path / "beat").exists()
