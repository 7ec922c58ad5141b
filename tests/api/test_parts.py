"""The API client, the Lease, the publisher, the fleet and the loop, each driven directly."""

import asyncio
import time

import pytest

from eagerfleet_operator.control import loop
from eagerfleet_operator.kube import api as api_module
from eagerfleet_operator.kube import lease
from eagerfleet_operator.kube import publisher as publishing
from eagerfleet_operator.kube.api import ApiError, path_of
from eagerfleet_operator.kube.fleet import Fleet
from eagerfleet_operator.kube.publisher import Publisher
from eagerfleet_operator.kube.resource import Resource
from eagerfleet_operator.kube.settings import Settings
from eagerfleet_operator.report.conditions import Troubles
from eagerfleet_operator.spec.model import API_VERSION, PLURAL
from eagerfleet_operator.state.reasons import Note, Reason
from eagerfleet_runtime.tasks import background
from tests.support.kube import get
from tests.support.local import manifest

SUSPENDED = manifest({"worker": {}}, suspend=True)


async def until(condition):
    while not (value := await asyncio.to_thread(condition)):
        await asyncio.sleep(0.05)
    return value


def status_in(namespace):
    return get("efc", "test", namespace=namespace).get("status", {})


def test_a_long_list_comes_in_pages(with_api, proxy, namespace, monkeypatch):
    monkeypatch.setattr(api_module, "PAGE_SIZE", 2)

    async def story(api):
        path = path_of("v1", "secrets", namespace)
        for name in "abcde":
            await api.create(path, {"metadata": {"name": name}})
        return [each["metadata"]["name"] for each in (await api.list(path))["items"]]

    assert with_api(story) == list("abcde")
    assert sum(call.startswith("GET") for call in proxy.calls) == 3


def test_a_throttled_call_waits_as_long_as_it_is_told_and_is_no_refusal(with_api, proxy, namespace):
    path = path_of("v1", "secrets", namespace)
    proxy.refuse("POST", 429, "slow down", {"Retry-After": "2"}, times=1)
    began = time.monotonic()
    assert with_api(lambda api: api.create(path, {"metadata": {"name": "a"}}))["metadata"]["name"] == "a"
    assert time.monotonic() - began >= 2
    always = proxy.refuse("GET", 429, "slow down", {"Retry-After": "0"})
    with pytest.raises(ApiError) as caught:
        with_api(lambda api: api.list(path))
    assert (caught.value.cause.reason, always.hits) == (Reason.API_UNAVAILABLE, api_module.MAX_THROTTLED_TRIES)


@pytest.mark.parametrize(
    "fault",
    [
        {"drops": "call"},
        {"answer": {"text": '{"cut off', "content_type": "application/json"}},
        {"answer": {"text": "[]", "content_type": "application/json"}},
        {"answer": {"status": 502, "body": b"<html>\xff</html>", "content_type": "text/html"}},
        {"answer": {"status": 503, "text": "", "content_type": "application/json"}},
    ],
    ids=range(5),
)
def test_whatever_comes_back_the_error_is_an_api_error(with_api, proxy, fault):
    proxy.fault("GET", **fault)
    with pytest.raises(ApiError) as caught:
        with_api(lambda api: api.list("/api/v1/namespaces"))
    assert caught.value.cause.reason is Reason.API_UNAVAILABLE


def test_credentials_that_cannot_be_renewed_are_an_api_error(with_api, configuration):
    configuration.refresh_api_key_hook = lambda _: open("/no/such/token")  # noqa: SIM115
    with pytest.raises(ApiError, match="cannot renew"):
        with_api(lambda api: api.list("/api/v1/namespaces"))


def test_a_leader_that_is_cut_off_gives_up_before_another_takes_over(with_api, proxy, namespace, monkeypatch):
    for name, seconds in (("DURATION_SECONDS", 3), ("RENEW_DEADLINE_SECONDS", 2), ("PERIOD_SECONDS", 0.2)):
        monkeypatch.setattr(lease, name, seconds)

    async def story(api):
        direct = api_module.Api(api_module.load_configuration())
        first, second = lease.Lease(api, namespace, "test", "first"), lease.Lease(direct, namespace, "test", "second")
        await first.acquire(lambda: None)
        async with background() as tasks:
            holding, waiting = tasks.start(first.hold()), tasks.start(second.acquire(lambda: None))
            # Renewals for longer than the Lease lasts.
            await until(lambda: sum(call.startswith("PUT") for call in proxy.calls) > 20)
            assert not waiting.done()
            cut = proxy.fault("leases", drops="call")
            await waiting
            assert holding.done()
        cut.lift()
        await first.release()
        assert get("lease", "test", namespace=namespace)["spec"]["holderIdentity"] == "second"
        await second.release()
        assert get("lease", "test", namespace=namespace)["spec"]["holderIdentity"] == ""
        await direct.close()

    with_api(story)


def test_the_latest_status_and_every_event_arrive_after_an_outage(with_api, proxy, namespace):
    async def story(api):
        publisher = Publisher(api, Resource(await api.create(path_of(API_VERSION, PLURAL, namespace), SUSPENDED)))

        def say(phase):
            publisher.set_status(
                publisher.completed(publisher.status.model_copy(update={"phase": phase}), 1, Troubles())
            )

        async with background() as tasks:
            tasks.start(publisher.run())
            say("Degraded")
            await until(lambda: status_in(namespace).get("phase") == "Degraded")
            # The write of Ready is carried out, but the publisher cannot know that.
            unanswered, outage = proxy.fault("PATCH", drops="answer"), proxy.refuse("POST", 503, "down")
            say("Ready")
            publisher.add_notes([Note(Reason.EVICTED, "first"), Note(Reason.RECOVERED, "second")])
            await until(lambda: unanswered.hits and outage.hits)
            say("Degraded")
            unanswered.lift()
            outage.lift()
            await until(lambda: len(get("events", namespace=namespace)) == 2)
            await until(lambda: status_in(namespace)["phase"] == "Degraded")

    with_api(story)
    assert {each["message"] for each in get("events", namespace=namespace)} == {"first", "second"}


def test_a_list_that_was_under_way_does_not_bring_a_deleted_cluster_back(with_api, proxy, namespace):
    async def story(api):
        path = path_of(API_VERSION, PLURAL, namespace)
        cluster = await api.create(path, SUSPENDED)
        async with background() as tasks:
            fleet, slow = Fleet(api, Settings("image", namespace), tasks), proxy.fault(r"GET \S+/clusters\?")
            listing = tasks.start(fleet.relist(namespace))
            await until(lambda: slow.hits)
            await api.delete(f"{path}/test", cluster["metadata"]["uid"])
            fleet.on_cluster(cluster, is_gone=True)
            slow.lift()
            assert not await listing
            assert not fleet.on_cluster(cluster, is_gone=False)

    with_api(story)
    assert not [call for call in proxy.calls if "configmaps" in call]


@pytest.mark.parametrize("part", [(loop, "plan"), (publishing, "_gist")], ids=["loop", "publisher"])
def test_a_bug_is_logged_and_the_cluster_is_managed_again_afterwards(with_api, namespace, monkeypatch, caplog, part):
    async def story(api):
        cluster = await api.create(path_of(API_VERSION, PLURAL, namespace), manifest({"worker": {}}))
        async with background() as tasks:
            with monkeypatch.context() as patch:
                patch.setattr(*part, lambda *_: 1 / 0)
                Fleet(api, Settings("image", namespace), tasks).on_cluster(cluster, is_gone=False)
                await until(lambda: "ZeroDivisionError" in caplog.text)
                if part[0] is loop:
                    await until(lambda: status_in(namespace).get("reason") == "InternalError")
            await until(lambda: status_in(namespace).get("reason") == "CoordinatorUnavailable")
            await until(lambda: len(get("pods", namespace=namespace)) == 2)

    with_api(story)
