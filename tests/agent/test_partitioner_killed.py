"""The agent dies before or after any call to NVML or write of its record, while others carry on.

Who made an instance is told by its serial number in the stand-in, which NVML never shows.
"""

import os
import random
from collections import Counter
from contextlib import suppress

import pynvml
import pytest

from hami_operator.agent import deeds
from hami_operator.agent.profiles import place
from hami_operator.model.allocations import Share
from hami_operator.vendors.mig import placement
from tests.agent.mig_cards import A30, A100, RTX_PRO
from tests.agent.partitioning import CARD, Bench

CHANGES = (
    "nvmlDeviceCreateGpuInstanceWithPlacement",
    "nvmlGpuInstanceCreateComputeInstance",
    "nvmlComputeInstanceDestroy",
    "nvmlGpuInstanceDestroy",
    "write",
)


class Killed(BaseException):
    pass


class Fuse:
    """Most calls only read, so those that change something are far likelier to be the last."""

    def __init__(self, monkeypatch):
        self.chance, self.kills = None, Counter()
        find = pynvml._nvmlGetFunctionPointer
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", lambda n: self._around(n, find(n)))
        monkeypatch.setattr(deeds, "replace", self._around("write", deeds.replace))
        monkeypatch.setattr(os, "fsync", lambda file: None)

    def _around(self, name, call):
        def wrapped(*arguments, **options):
            self._blow(name, "before")
            result = call(*arguments, **options)
            self._blow(name, "after")
            return result

        return wrapped

    def _blow(self, name, when):
        if self.chance and self.chance.random() < (0.05 if name in CHANGES else 0.0005):
            self.kills[name if name in CHANGES else "read", when] += 1
            raise Killed


class World:
    def __init__(self, cards, model, folder, chance, monkeypatch):
        self.cards, self.model, self.chance = cards.install(model), model, chance
        cards.state.ids_by_order = chance.random() < 0.3
        self.bench, self.monkeypatch = Bench(folder), monkeypatch
        self.theirs, self.sizes = {}, ()
        """Other people's instances by start, and the last registration."""
        self.reserved, self.told, self.had = {}, {}, {}
        """By live pod: its shares, the UUIDs that its kubelet has, and the instances it runs on."""

    def serials(self):
        return {start: each.serial for start, each in enumerate(self.cards[0].at) if each.stands}

    async def round(self):
        self.bench.claims = []
        for pod in self.had:
            for share in self.reserved[pod]:
                self.bench.claim(pod, share)
        await self.bench.round(after=self.chance.choice((1, 400)))
        self.sizes = tuple(self.bench.sizes.values())

    async def arrive(self):
        """The operator goes by a registration that may be out of date."""
        taken, shares = sum(s.place for own in self.reserved.values() for s in own), []
        for _ in range(self.chance.choice((1, 1, 2))):
            if free := [(size, at) for size in self.sizes for at in size.places if not at & taken]:
                size, at = self.chance.choice(free)
                shares.append(Share(CARD, size.memory, size.cores, at))
                taken += at
        if shares:
            self.reserved[pod := f"pod-{self.chance.random()}"] = shares
            await self.allocate(pod)

    async def allocate(self, pod):
        """A pod whose Allocate is cut short may be asked about again, or rejected."""
        self.bench.live.add(pod)
        try:
            self.told[pod] = await self.bench.uuids(pod, *self.reserved[pod])
        except OSError:
            self.end(pod)
        else:
            starts = [placement(share.place)["start"] for share in self.reserved[pod]]
            assert self.told[pod] == [self.uuid(start) for start in starts]
            self.had[pod] = {start: self.serials()[start] for start in starts}

    async def ask_again(self):
        if self.reserved:
            pod = self.chance.choice(list(self.reserved))
            self.told.pop(pod, None)
            await self.allocate(pod)

    async def leave(self):
        if self.reserved:
            pod = self.chance.choice(list(self.reserved))
            for start in self.had.get(pod, ()):
                self.cards[0].at[start].clings = self.chance.choice((0, 0, 2))
            self.end(pod)

    def end(self, pod):
        self.bench.live.discard(pod)
        for each in (self.reserved, self.told, self.had):
            each.pop(pod, None)

    async def meddle(self):
        """Likeliest is a look-alike of one that we were about to make, or have just destroyed."""
        card, rows = self.cards[0], {row[0]: row for row in self.model.values()}
        if self.theirs and self.chance.random() < 0.5:
            start = self.chance.choice(list(self.theirs))
            if not any(start in each for each in self.had.values()):
                card.at[start].stands = card.at[start].compute = 0
                del self.theirs[start]
            return
        taken = sum(place(start, rows[name][5]) for start, name in card.standing().items())
        free = [
            (row, at) for row in rows.values() for at in row[6] if not place(at, row[5]) & taken
        ]
        noted = {(each.profile, each.start) for each in deeds.Deeds(self.bench.file, None)}
        if free := [(row, at) for row, at in free if (row[1], at) in noted] or free:
            row, start = self.chance.choice(free)
            self.theirs[start] = self.cards.make(0, row[0], start).serial
            if any(self.uuid(start) in uuids for uuids in self.told.values()):
                # We cannot help it if the kubelet gives a pod somebody else's by an old UUID.
                self.told = {p: u for p, u in self.told.items() if self.uuid(start) not in u}

    async def reboot(self):
        boot = str(self.chance.random())
        self.monkeypatch.setattr(deeds, "boot_id", lambda: boot)
        self.cards.reset()
        self.cards[0].mode = self.cards[0].pending = 1
        self.theirs, self.had = {}, {}
        self.bench.restart()

    async def forget(self):
        """What stands becomes somebody else's. The kubelet's UUIDs are unknown until a round."""
        if all(map(self.uuid, self.serials())):
            self.theirs, told, self.told = self.serials(), self.told, {}
            self.bench.file.unlink(missing_ok=True)
            self.bench.restart()
            await self.round()
            self.told = {pod: uuids for pod, uuids in told.items() if pod in self.had}
            held = {
                (each.deed.owner.uid, each.deed.start) for each in self.bench.partitioner.held()
            }
            assert held == {(pod, start) for pod, own in self.had.items() for start in own}

    def uuid(self, start):
        each = self.cards[0].at[start]
        return each.stands and each.compute and f"MIG-0-{each.id}"

    def check(self):
        standing = self.serials()
        for needed in (self.theirs, *self.had.values()):
            assert needed.items() <= standing.items(), "wrongly destroyed"
            assert all(map(self.uuid, needed)), "wrongly emptied"
        for told in (self.told, self.had):
            given = [each for own in told.values() for each in own]
            assert len(given) == len(set(given)), "shared"

    async def wind_up(self):
        for pod in list(self.reserved):
            self.end(pod)
        for _ in range(4):
            await self.bench.round(after=400)
        assert self.serials() == self.theirs, "leaked"
        assert not list(deeds.Deeds(self.bench.file, None))


@pytest.mark.parametrize("model", [A30, A100, RTX_PRO], ids=["4 units", "8 units", "12 units"])
async def test_no_instance_is_leaked_shared_or_wrongly_destroyed(
    cards, model, tmp_path, monkeypatch
):
    fuse = Fuse(monkeypatch)
    for seed in range(int(os.environ.get("SEEDS", 20))):
        world = World(cards, model, tmp_path, chance := random.Random(seed), monkeypatch)
        steps = [
            world.arrive,
            world.leave,
            world.round,
            world.ask_again,
            world.meddle,
            world.reboot,
            world.forget,
        ]
        fuse.chance = chance
        for step in chance.choices(steps, (12, 8, 8, 2, 2, 1, 0.5), k=120):
            try:
                with suppress(OSError):
                    await step()
            except Killed:
                world.bench.restart()
                if chance.random() < 0.3:
                    await world.meddle()
            world.check()
        fuse.chance = None
        await world.wind_up()
    assert len(fuse.kills) == 2 * (len(CHANGES) + 1)
