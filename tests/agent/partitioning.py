"""A partitioner on the stand-in, with pods and a clock that the test keeps."""

from functools import partial

from hami_operator.agent.claims import Claim
from hami_operator.agent.deeds import Deeds, Owner
from hami_operator.agent.host import Host
from hami_operator.agent.partitioner import Partitioner
from hami_operator.agent.processes import pod_runs
from hami_operator.model.allocations import Share
from hami_operator.vendors.mig import placement
from tests.agent.mig_cards import Direct

CARD = "GPU-0"


class Bench:
    def __init__(self, folder, patience=0):
        self.live, self.now, self.claims = set(), 0.0, []
        self.file, self._host = folder / "instances.json", Host(folder / "host")
        self._patience, self.partitioner = patience, None
        self.restart()

    def restart(self):
        async def is_live(owner):
            return owner.uid in self.live

        deeds = Deeds(self.file, self._host)
        runs = partial(pod_runs, self._host.root / "proc")
        self.partitioner = Partitioner(
            Direct(), deeds, is_live, runs, lambda: self.now, self._patience
        )

    async def round(self, after=0):
        self.now += after
        await self.partitioner.tend(CARD, self.live, self.claims)

    @property
    def sizes(self):
        return {size.name: size for size in self.partitioner.cut(CARD).sizes}

    def starts(self):
        return {
            name: [placement(at)["start"] for at in size.places]
            for name, size in self.sizes.items()
        }

    def share(self, name, start):
        size = self.sizes[name]
        [place] = [at for at in size.places if placement(at)["start"] == start]
        return Share(CARD, size.memory, size.cores, place)

    async def provide(self, pod, *shares, by_uuid=True):
        self.live.add(pod)
        return await self.partitioner.provide(Owner(pod, "team", pod), shares, by_uuid)

    async def uuids(self, pod, *shares):
        return [each.partition.uuid for each in await self.provide(pod, *shares)]

    def claim(self, pod, share, given=None, by_uuid=True):
        """A pod that runs, whatever the record says."""
        self.live.add(pod)
        self.claims.append(Claim(Owner(pod, "team", pod), share, given, by_uuid))
