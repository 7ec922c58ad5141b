import pytest

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.tensorflow.names import DeviceName, cpu_of, parse_device


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("", ""),
        ("/", ""),
        ("/job:my_ps2/task:1", "/job:my_ps2/task:1"),
        ("/task:1/job:ps/replica:0", "/job:ps/replica:0/task:1"),
        ("/job:ps/cpu:0", "/job:ps/device:CPU:0"),
        ("GPU:1", "/device:GPU:1"),
        ("/device:XLA_CPU", "/device:XLA_CPU:*"),
        ("/job:*/task:*/device:*:2", "/device:*:2"),
    ],
)
def test_names_are_read_in_all_their_spellings(text, canonical):
    assert str(parse_device(text)) == canonical


@pytest.mark.parametrize("text", ["/job:a-b", "/job:", "/task:-1", "/task:٣", "/cpu", "/job:a\n", "/" * 2000, "/x:0"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="device name"):
        parse_device(text)


def test_a_partial_name_takes_the_rest_from_its_surroundings():
    full = cpu_of(Task("worker", 3))
    assert parse_device("/job:ps").within(full) == DeviceName("ps", 0, 3, "CPU", 0)
    assert (full.is_full, full.owner, parse_device("/job:ps").owner) == (True, Task("worker", 3), None)
    assert [parse_device(text).matches(full) for text in ("", "/task:3/cpu:0", "/task:0")] == [True, True, False]
