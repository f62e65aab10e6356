"""ResourceQuotas on GPU memory and cores."""

import pytest

from hami_operator.cluster.api import Rejected, path
from hami_operator.vendors.nvidia import NVIDIA
from tests.lab import allocated


@pytest.mark.parametrize("order", [(1000, 5000), (5000, 1000)])
async def test_every_quota_applies_and_zero_forbids(lab, order):
    await lab.node()
    for limit in order:
        await lab.quota(f"q{limit}", limit)
    with pytest.raises(Rejected, match=r"at least 3000 .* ResourceQuota q1000 allows 1000"):
        await lab.create("a", mem=3000)
    await lab.api.delete(path("resourcequotas", lab.namespace, "q5000"))
    await lab.shows("hami_operator_quota_limit", 0, namespace=lab.namespace, quota="q5000")
    with pytest.raises(Rejected, match="q1000"):
        await lab.create("a", mem=3000)
    await lab.quota("q1000", 0)
    if order[0] == 1000:
        await lab.sandbox.restart_operator()
    with pytest.raises(Rejected, match="q1000 allows 0"):
        await lab.create("a", mem=1)


async def test_a_pod_waits_for_quota_and_starts_when_it_is_raised_or_freed(lab):
    await lab.node(), await lab.node("n2")
    await lab.quota("team", memory=5000, cores=50)
    await lab.run("a", mem=3000, cores=30)
    await lab.create("b", mem=3000)
    await lab.waits("b", "GPU memory in ResourceQuota team")
    await lab.quota("team", memory=7000, cores=50)
    await lab.running("b")
    await lab.create("c", mem=1, cores=30)
    await lab.waits("c", "GPU cores in ResourceQuota team")
    await lab.delete("a")
    await lab.running("c")
    used = {"namespace": lab.namespace, "quota_name": NVIDIA.memory, "limit": "7000"}
    await lab.shows("hami_resource_quota_used", 3001, **used)


async def test_a_whole_card_is_charged_at_its_real_size(lab):
    await lab.node("large", lab.cards("large", memory=80000))
    await lab.quota("team", 20000)
    with pytest.raises(Rejected, match="at least 80000"):
        await lab.create("a", gpu=1)
    await lab.node("small")
    assert allocated(await lab.run("a", gpu=1)) == "small-0,NVIDIA,16000,100:;"


async def test_a_scoped_quota_counts_only_its_own_pods(lab):
    await lab.node()
    await lab.quota("batch", 2000, scopes=["Terminating"])
    await lab.run("service", mem=8000)
    await lab.run("job", mem=2000, spec={"activeDeadlineSeconds": 600})
    await lab.create("another", mem=1, spec={"activeDeadlineSeconds": 600})
    await lab.waits("another", "ResourceQuota batch")
