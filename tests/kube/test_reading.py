"""What the operator reads from NetworkPolicy peers and from nodes."""

import ipaddress

import pytest

from eagerfleet_operator.kube.objects.node_reading import notice_of
from eagerfleet_operator.kube.objects.peers import block_networks, selector_text


def test_an_ip_block_loses_exactly_its_exceptions():
    networks = block_networks({"cidr": "10.0.0.0/24", "except": ["10.0.0.16/28", "10.0.0.20/30", "10.0.0.255/32"]})
    admitted = {int(address) % 256 for each in networks for address in ipaddress.ip_network(each)}
    assert admitted == set(range(255)) - set(range(16, 32))


def test_a_selector_keeps_every_term():
    expressions = [{"key": "b", "operator": "NotIn", "values": ["1", "2"]}, {"key": "c", "operator": "DoesNotExist"}]
    assert selector_text({"matchLabels": {"a": "x"}, "matchExpressions": expressions}) == "a=x,b notin (1,2),!c"


@pytest.mark.parametrize(
    ("taint", "condition", "notice"),
    [
        ("going", ("Other", "True", ""), "the taint going"),
        ("node.kubernetes.io/unschedulable", ("Plain", "False", ""), None),
        ("other", ("Plain", "True", ""), "the condition Plain"),
        ("other", ("Event", "True", "Preempt Scheduled"), "the condition Event"),
        ("other", ("Event", "True", "Freeze Scheduled"), None),
    ],
)
def test_only_the_named_taints_and_conditions_are_notices(taint, condition, notice):
    conditions = [dict(zip(("type", "status", "message"), condition, strict=True))]
    node = {"spec": {"taints": [{"key": taint}]}, "status": {"conditions": conditions}}
    assert notice_of(node, ["going"], ["Plain", "Event=Preempt"]) == notice
