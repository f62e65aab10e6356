"""How lists and events reach the books."""

import asyncio
from types import SimpleNamespace

import pytest

from hami_operator.cache.device_cache import DeviceCache
from hami_operator.cluster import watch
from hami_operator.cluster.api import ClusterError, path
from hami_operator.formats.limits import Defaults
from hami_operator.handlers import kinds
from hami_operator.handlers.feed import Feed
from hami_operator.instruments import Instruments
from hami_operator.vendors.nvidia import NVIDIA
from tests.bodies import pod_body


def holder(name):
    body = pod_body(name, gpu=1, mem=9, annotations={NVIDIA.allocated: "A,NVIDIA,9,0:;"})
    body["metadata"] |= {"uid": name, "resourceVersion": "1"}
    body["spec"]["nodeName"] = "n"
    return body


class Listing:
    """A pods feed on a stand-in client that lists what it is told to, and has no events."""

    def __init__(self, after_each_change):
        self.cache, self.bodies = DeviceCache(), []

        class Observed(kinds.Pods):
            def see(self, ledger, body, listed):
                super().see(ledger, body, listed)
                after_each_change(ledger.books)

            def lose(self, ledger, key):
                super().lose(ledger, key)
                after_each_change(ledger.books)

        self.feed = Feed(Observed(Defaults(), lambda _: None), "v1", self.cache, Instruments())

    async def pages(self, path, **_):
        yield {"metadata": {"resourceVersion": "9"}, "items": self.bodies}

    async def watch(self, *_, **__):
        yield await asyncio.Future()

    async def load(self, *lists):
        task = asyncio.create_task(self.feed.watch.run(self, self.feed.load, None))
        async with asyncio.timeout(40):
            for pods in lists:
                self.bodies = [holder(name) for name in pods]
                await self.feed.watch.relist()
        task.cancel()


async def test_a_list_never_counts_a_pod_beside_the_one_whose_share_it_took():
    seen = []
    listing = Listing(lambda books: seen.append(set(books.charges)))
    await listing.load(["old", "kept"], ["new", "kept"])
    assert seen[-1] == {"new", "kept"}
    assert not [charged for charged in seen if {"old", "new"} <= charged]


async def test_other_tasks_run_while_a_list_adds_and_removes_pods(monkeypatch):
    clock = SimpleNamespace(milliseconds=0)
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: clock.milliseconds / 1000))

    def spend_a_millisecond(books):
        clock.milliseconds += 1

    loading = asyncio.create_task(
        Listing(spend_a_millisecond).load("abcdefghijklmnopqrstuvwxyz", [])
    )
    stalls = []
    while not loading.done():
        before = clock.milliseconds
        await asyncio.sleep(0)
        stalls.append(clock.milliseconds - before)
    await loading
    assert sum(stalls) == 52
    assert max(stalls) < 15


async def test_kopf_neither_trips_over_nor_removes_another_kopf_operators_marks(lab):
    node, finalizers = await lab.node(), ["kopf.zalando.org/KopfFinalizerMarker"]
    body = lab.body("a", mem=1000, annotations={"kopf.zalando.org/last-handled-configuration": "{"})
    body["metadata"]["finalizers"] = finalizers
    await lab.api.post(path("pods", lab.namespace), body)
    try:
        await lab.running("a")
        await lab.set_phase("a", "Succeeded")
        await lab.charged(node, 0)
        assert (await lab.get("a"))["metadata"].get("finalizers") == finalizers
    finally:
        await lab.api.patch(lab.path("a"), {"metadata": {"finalizers": None}})


async def test_the_largest_pod_that_etcd_takes_does_not_break_the_watch(lab):
    body = lab.body("a", gpu=1, spec={"schedulerName": "nobody"})
    # The API server writes each of these as six characters.
    body["spec"]["containers"][0]["args"] = ["<" * 1_200_000]
    body["metadata"]["labels"]["hami.io/webhook"] = "ignore"
    await lab.api.post(path("pods", lab.namespace), body)
    await lab.shows("hami_operator_misrouted_pods", 1)
    await lab.delete("a")
    await lab.shows("hami_operator_misrouted_pods", 0)


async def test_a_kind_is_watched_in_the_first_version_that_is_served(lab):
    kind = kinds.Budgets(Defaults())
    kind.versions = ("v9", "v1", "v1beta1")
    assert await kind.discover(lab.api) == "v1"


@pytest.mark.parametrize(("group", "plural"), [("policy", "absentees"), ("absent.io", "pods")])
async def test_only_an_optional_kind_may_be_absent(lab, group, plural):
    kind = kinds.Budgets(Defaults())
    kind.group, kind.plural = group, plural
    with pytest.raises(ClusterError, match=f"does not serve /apis/{group}/v1/{plural}"):
        await kind.discover(lab.api)
    kind.optional = True
    assert await kind.discover(lab.api) is None
