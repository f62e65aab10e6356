"""A short `make chaos`, and its checker against faults planted in a real cluster."""

from tests.chaos.checker import review
from tests.chaos.run import Run, unrest
from tests.faults.waiting import until
from tests.lab import open_lab


async def test_a_short_run_finds_nothing(rig):
    await rig.whole()
    kinds = ("kill", "compact", "lag_watches", "lose_bindings", "remove_card", "remove_node")
    outcome = await Run(rig, seed=1, rate=25, fault_seconds=1, kinds=kinds).run(180, len(kinds))
    assert outcome.findings == []
    assert outcome.counts["bound"] >= 100
    assert outcome.counts["groups bound"]


async def test_the_checker_catches_a_planted_overcommit(rig):
    await rig.whole()
    start = len(rig.history.changes)
    async with open_lab(rig.sandbox) as lab:
        node = await lab.node(lock_free=True)
        await lab.run("a", mem=9000)
        await lab.adopt("b", node, "n1-0,NVIDIA,9000,0:;", gpu=1, mem=9000)
        await lab.delete("b")  # Only the history shows it now.
        await rig.history.reaches(await lab.create("last"))
    [finding] = review(rig.history.changes[start:]).findings
    assert finding.kind == "overcommit"
    assert "card n1-0 to (18000, 0, 2)" in finding.detail


async def test_the_checker_catches_a_planted_leak(lab, rig, proxy):
    await lab.node()
    await lab.run("a", mem=16000)
    await lab.create("b", mem=16000)
    await lab.waits("b", "CardInsufficientMemory")
    await lab.shows("hami_operator_holds", 0)
    await rig.history.reaches(await lab.get("b"))
    assert await unrest(rig) == []
    with proxy.events(held=True):
        await lab.delete("a")
        await until(lambda: f"{lab.namespace}/a" not in rig.history.now.pods, "the deletion")
        assert [finding.kind for finding in await unrest(rig)] == ["leak", "idle room"]
