"""GpuQueues on a real API server."""

from tests.bodies import container


async def test_a_limit_holds_a_pod_back(lab):
    await lab.node(cards=2)
    team = await lab.team("a")
    await team.queue({"limit": 1})
    await team.run("first", container(gpu=1))
    await team.create("second", container(gpu=1))
    await team.waits("second", "QueueLimitReached")
