"""How long the operator believes a node's report."""

import asyncio
import time

import pytest

from hami_operator.cache.device_cache import DeviceCache
from hami_operator.cluster.api import connect, path
from hami_operator.cluster.reports import StoredReport
from hami_operator.formats import names, reports
from hami_operator.formats.limits import Defaults
from hami_operator.handlers import kinds
from hami_operator.handlers.feed import Feed
from hami_operator.instruments import Instruments
from hami_operator.model.activity import Activity
from hami_operator.sandbox.reporter import IDLE
from hami_operator.scheduling.ledger import Ledger
from tests.lab import eventually

WRITTEN = 1_800_000_000
LIFETIME = reports.LIFETIME_SECONDS


def body(generation=1):
    found = reports.report_body("n1", "node", {"pod": Activity((), idle=600)})
    fields = [{"time": "2027-01-15T08:00:00Z", "fieldsV1": {"f:pods": {}}}]
    found["metadata"] |= {"uid": "report", "generation": generation, "managedFields": fields}
    return found


def until(ledger):
    return ledger.books.reports["n1"].until if ledger.books.reports else None


@pytest.mark.parametrize("skew", [-3600, 0, 3600])
def test_a_watched_report_counts_from_its_arrival_and_nothing_but_the_agent_renews_it(skew):
    now, ledger = [WRITTEN + skew], Ledger()
    kind = kinds.Reports(Defaults(), lambda: now[0])
    kind.see(ledger, body(), listed=False)
    now[0] += 50
    for listed in (True, False):
        kind.see(ledger, body(), listed)
    assert until(ledger) == WRITTEN + skew + LIFETIME
    kind.see(ledger, body(generation=2), listed=False)
    assert until(ledger) == now[0] + LIFETIME
    kind.lose(ledger, "n1")
    assert until(ledger) is None


@pytest.mark.parametrize(("age", "left"), [(-3600, LIFETIME), (30, LIFETIME - 30), (3600, None)])
def test_a_listed_report_is_as_old_as_the_api_server_says(age, left):
    ledger = Ledger()
    kinds.Reports(Defaults(), lambda: WRITTEN + age).see(ledger, body(), listed=True)
    assert until(ledger) == (left and WRITTEN + age + left)


async def test_idleness_and_consent_reach_the_books_under_the_operators_account(lab):
    node, cache, defaults = await lab.node(lock_free=True), DeviceCache(), Defaults()
    await lab.run("notebook", gpu=1, annotations={IDLE: "3600"})

    async def after(where, annotations, idlers):
        async def probe():
            return len(cache.snapshot().idlers.get(node, ())) == idlers

        await lab.api.patch(where, {"metadata": {"annotations": annotations}})
        await eventually(probe, f"{idlers} idlers")

    followed = kinds.Pods(defaults, repr), kinds.Namespaces(defaults), kinds.Reports(defaults)
    feeds = [Feed(each, each.versions[0], cache, Instruments()) for each in followed]
    async with connect(lab.sandbox.directory / "operator.kubeconfig") as api:
        watching = asyncio.gather(*(each.watch.run(api, each.load, each.take) for each in feeds))
        try:
            await after(path("namespaces", name=lab.namespace), {names.IDLE_AFTER: "30m"}, 1)
            await after(lab.path("notebook"), {names.IDLE_AFTER: "never"}, 0)
            await after(lab.path("notebook"), {names.IDLE_AFTER: None}, 1)
            await after(lab.path("notebook"), {IDLE: None}, 0)
        finally:
            watching.cancel()
            await asyncio.wait([watching])
    assert await lab.metric("hami_operator_cache_fresh", kind="gpureports") == 1


async def test_the_api_server_dates_each_write(lab):
    node = await lab.api.get(path("nodes", name=await lab.node(cards=0)))
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    stored, dates = StoredReport(lab.api, name), set()

    async def redated():
        await stored.write(uid, {"pod": Activity((), idle=time.monotonic() * 1000)})
        found = await lab.api.get(path("gpureports", name=name, group="hami.io/v1alpha1"))
        dates.add(reports.written_at(found))
        return len(dates) == 3

    await eventually(redated, "a later date", seconds=10)
    assert 0 not in dates
