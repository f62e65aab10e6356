"""A namespace's members may read its Events, but not other teams' pods."""

from tests.cluster.priorities import ranked
from tests.lab import open_lab


async def test_preemption_events_name_no_pod_of_another_namespace(lab):
    await lab.node()
    async with open_lab(lab.sandbox) as theirs:
        theirs.selector = lab.selector
        await theirs.run("secret-low", mem=16000)
        await lab.run("secret-high", mem=8000, spec=await ranked(lab, 100))
        victim = await theirs.event("secret-low", "Preempted")
        preemptor = await lab.event("secret-high", "Preempting")
    assert victim.startswith("Preempted by a pod of another namespace, which has a higher priority")
    assert preemptor.startswith("Preempting a pod of another namespace to make room")
    assert "secret" not in victim + preemptor
