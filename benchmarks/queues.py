"""What 200 queues cost. The pods are spread over a namespace for each, in both clusters.

Ten queues share a parent. Half of the cards are guaranteed, and no limit is reached.
"""

import asyncio

import paired
import rig
import throughput

from hami_operator.cluster.api import path
from hami_operator.formats.queues import GROUP, PLURAL, VERSION

TEAMS = 200
QUEUES = path(PLURAL, group=f"{GROUP}/{VERSION}")


def _queues(spaces, cards):
    def body(name, teams, **spec):
        guaranteed = max(1, cards // len(spaces) // 2) * teams
        spec["cards"] = [{"guaranteed": guaranteed, "limit": 100 * teams + 8 * guaranteed}]
        kind = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "GpuQueue"}
        return kind | {"metadata": {"name": name}, "spec": spec}

    for at, space in enumerate(spaces):
        if not at % 10:
            yield body(f"division-{at // 10}", 10)
        yield body(space, 1, namespaces=[space], parent=f"division-{at // 10}", weight=1 + at % 3)


async def measure(nodes, rounds):
    hosts, arrivals = throughput.workload(nodes, nodes)
    spaces = [f"team-{number}" for number in range(TEAMS)]
    async with paired.sides(hosts) as pair:
        for side in pair:
            bodies = ({"metadata": {"name": space}} for space in spaces)
            await rig.create_all(side.api, path("namespaces"), bodies)
            for space in spaces:
                account = {"metadata": {"name": "default"}}
                await side.api.post(path("serviceaccounts", space), account)
        api, cards = pair[1].api, sum(len(host.cards) for host in hosts)
        await rig.create_all(api, QUEUES, _queues(spaces, cards))
        async with asyncio.timeout(120):
            while not all("status" in queue for queue in await api.items(QUEUES)):  # noqa: ASYNC110
                await asyncio.sleep(1)
        ratio, _ = await paired.compare(pair, arrivals, rounds, spaces)
    yield f"Pods/s, {TEAMS} queues / none", ratio, ">= 0.9"
