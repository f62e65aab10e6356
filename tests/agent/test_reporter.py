"""What an agent writes of its pods' use, under its own account on a real API server."""

import pytest

from hami_operator.agent.reporter import Reporter
from hami_operator.cluster.api import ClusterError, Rejected, connect, path
from hami_operator.cluster.reports import StoredReport
from hami_operator.formats import reports
from hami_operator.model.activity import Activity, Draw
from tests.agent.process import AgentProcess, agent_kubeconfig, simulated_card
from tests.agent.values import MIB, A, put_region, region_bytes
from tests.lab import eventually

REPORTS = path("gpureports", group="hami.io/v1alpha1")
IDLE = Activity((Draw.of(500, 0),), 700, idle=600)
BUSY = Activity((Draw.of(900, 40),), 700, busy=True)


class Rig:
    def __init__(self, lab, api, node):
        self.lab, self.api, self.now = lab, api, 0
        self.name, self.uid = node["metadata"]["name"], node["metadata"]["uid"]
        self.restart()

    def restart(self):
        self.reporter = Reporter(self.api, self.name, lambda: self.now)

    async def sample(self, after, **pods):
        self.now += after
        self.reporter.offer(self.uid, pods)
        await self.reporter.step()

    async def body(self):
        return await self.lab.api.find(f"{REPORTS}/{self.name}")

    async def stored(self):
        return reports.read_activities(await self.body())

    async def writes(self):
        return (await self.body())["metadata"]["generation"]


@pytest.fixture
async def rig(lab):
    node = await lab.node(cards=0, served=False)
    async with connect(await agent_kubeconfig(lab.sandbox, node)) as api:
        yield Rig(lab, api, await lab.api.get(path("nodes", name=node)))


@pytest.mark.parametrize("period", [0.125, 5])
async def test_there_is_one_write_a_minute_at_any_rate_of_sampling(rig, period):
    await rig.sample(period)
    assert await rig.body() is None
    for count in range(int(180 / period)):
        await rig.sample(period, a=BUSY._replace(draws=(Draw.of(count, count % 100),)))
    assert await rig.writes() == 3


async def test_waking_is_written_at_once_and_falling_idle_is_not(rig):
    await rig.sample(0, a=IDLE, b=BUSY)
    await rig.sample(1, a=IDLE, b=IDLE)
    assert await rig.stored() == {"a": IDLE, "b": BUSY}
    await rig.sample(1, a=BUSY, b=BUSY)
    assert await rig.stored() == {"a": BUSY, "b": BUSY}


async def test_a_write_whose_answer_is_lost_is_taken_back_too(rig, monkeypatch):
    await rig.sample(0, a=BUSY)
    put = rig.api.put

    async def unanswered(*arguments):
        await put(*arguments)
        raise ClusterError("no answer")

    with monkeypatch.context() as patches:
        patches.setattr(rig.api, "put", unanswered)
        await rig.sample(60, a=IDLE)
    assert await rig.stored() == {"a": IDLE}
    await rig.sample(5, a=BUSY)
    assert await rig.stored() == {"a": BUSY}


async def test_peaks_outlast_a_restart_and_idleness_does_not(rig):
    await rig.sample(0, a=IDLE._replace(draws=(Draw(500, 0, 4000, 80),)))
    await rig.reporter.leave()
    assert (await rig.stored())["a"].idle is None
    rig.restart()
    await rig.sample(1, a=Activity((Draw.of(600, None),), 5))
    assert await rig.stored() == {"a": Activity((Draw(600, None, 4000, 80),), 705)}


async def test_a_report_is_its_own_nodes_alone_and_goes_with_it(lab, rig):
    with pytest.raises(Rejected, match="only the node that it runs on"):
        await StoredReport(rig.api, "another").write(rig.uid, {"a": IDLE})
    await rig.sample(0, a=IDLE)
    await lab.api.delete(path("nodes", name=rig.name))

    async def gone():
        return await rig.body() is None

    await eventually(gone, "the report to go", seconds=60)


async def test_the_whole_agent_reports_from_regions_and_the_driver(lab, tmp_path):
    node = await lab.node(cards=[lab.cards()[0]._replace(uuid=A)], lock_free=True)
    uids = {}
    for name in ("mapped", "bare"):
        uids[name] = (await lab.run(name, gpu=1, mem=3000))["metadata"]["uid"]
    status = {"name": "main", "containerID": f"cri://{'c' * 64}", "state": {"running": {}}}
    status |= {"image": "app", "imageID": "", "ready": True, "restartCount": 0}
    await lab.api.patch(f"{lab.path('bare')}/status", {"status": {"containerStatuses": [status]}})
    (tmp_path / "proc/7").mkdir(parents=True)
    (tmp_path / "proc/7/cgroup").write_text(f"0::/kubepods/cri-containerd-{'c' * 64}.scope\n")
    cards = [simulated_card(A, used=800 * MIB, load=25, processes=[[7, 800 * MIB, 25]])]
    kubeconfig = await agent_kubeconfig(lab.sandbox, node)
    agent = AgentProcess(tmp_path, kubeconfig, node, cards, monitor_only=True, host_root=tmp_path)
    put_region(agent.regions, uids["mapped"], region_bytes((A,)))
    with agent:
        body = await eventually(lambda: lab.api.find(f"{REPORTS}/{node}"), "the report")
    found = reports.read_activities(body)
    assert found[uids["mapped"]].draws == (Draw.of(2012, 21),)
    assert (found[uids["bare"]].draws, found[uids["bare"]].busy) == ((Draw.of(800, 25),), True)
    assert "Traceback" not in agent.log.read_text()
