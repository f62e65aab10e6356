"""Each decision that touches a pod is one line in the operator's log."""

import re

import pytest

from hami_operator.cluster.api import Rejected
from hami_operator.formats import names
from tests.cluster.full import settled
from tests.cluster.priorities import ranked
from tests.lab import eventually


def lines(lab, name):
    log = lab.sandbox.processes.log("operator-0").read_text()
    return re.findall(rf"^.*\b{lab.namespace}/{name}\b.*$", log, re.MULTILINE)


async def the_line(lab, name, after=0):
    """The only line that names the pod, leaving out so many earlier ones."""

    async def probe():
        return lines(lab, name)[after:]

    await eventually(probe, f"a log line about pod {name}")
    await settled(lab)
    [line] = await probe()
    return line


@pytest.mark.parametrize("lock_free", [True, False])
async def test_a_placement_names_the_pod_its_node_and_card_and_the_policy(lab, lock_free):
    node = await lab.node(cards=lab.cards("card"), lock_free=lock_free)
    await lab.run("placed", mem=1000, annotations={names.NODE_POLICY: "binpack"})
    line = await the_line(lab, "placed")
    assert all(word in line for word in (node, "card-0", "binpack")), line


@pytest.mark.parametrize("wanted", [{"gpu": 1}, {"mem": 1000, "cpu": 3}], ids=["card", "cpu"])
async def test_an_eviction_names_the_victim_the_preemptor_and_priority(lab, wanted):
    await lab.node(cpu="4", lock_free=True)
    await lab.run("victim", mem=8000, cpu=2)
    await the_line(lab, "victim")
    await lab.run("urgent", spec=await ranked(lab, 100), **wanted)
    line = await the_line(lab, "victim", after=1)
    assert f"{lab.namespace}/urgent" in line
    assert "priority" in line


async def test_a_refusal_at_admission_names_the_pod_and_stays_one_line(lab):
    with pytest.raises(Rejected, match="did you mean binpack"):
        await lab.create("refused", mem=1, annotations={names.CARD_POLICY: "bin\npak"})
    assert "did you mean binpack" in await the_line(lab, "refused")
