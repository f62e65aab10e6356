"""What a Binding waits for, with the test as each vendor's plugin."""

import re
import time

import pytest

from hami_operator.formats import locks, names
from hami_operator.vendors import DEFAULT, SHIPPED
from tests.cluster.vendors import MIG, add, asking, notes, sample, started
from tests.lab import eventually

MLU = SHIPPED["MLU"]
ENDS = {
    "cambricon flag": ("MLU", {"CAMBRICON_DSMLU_ASSIGHED": "true"}),
    "cambricon gone": ("MLU", None),
    "enflame flag": ("Enflame", {"enflame.com/gcu-assigned": "true"}),
    "enflame failed": ("Enflame", "Failed"),
    "kunlun started": ("kunlun", "Running"),
}


def small(key, name="main"):
    return asking(name, key, memory=4 if key == "MLU" else None, cores=10 * (key == "MLU"))


async def annotate(lab, name, annotations):
    await lab.api.patch(lab.path(name), {"metadata": {"annotations": annotations}})


async def test_the_next_pod_waits_for_the_end_of_a_hand_over_and_through_a_restart(lab):
    """No lock names these pods, so the new leader has only the pods themselves to go by."""
    shorts = {end: end.replace(" ", "-") for end in ENDS}
    await add(lab, *(sample(lab, shorts[end], ENDS[end][0], served=False) for end in ENDS))

    async def create(end, suffix):
        spec = {"nodeSelector": {"kubernetes.io/hostname": lab.node_name(shorts[end])}}
        await lab.create(f"{shorts[end]}-{suffix}", small(ENDS[end][0]), spec=spec)

    for end, short in shorts.items():
        await create(end, "a")
        await lab.bound(f"{short}-a")
    await lab.sandbox.restart_operator()
    for end in ENDS:
        await create(end, "b")
    for end, short in shorts.items():
        await lab.waits(f"{short}-b", f"still locked for pod {lab.namespace}/{short}-a")
        if isinstance(how := ENDS[end][1], dict):
            await annotate(lab, f"{short}-a", how)
        else:
            await (lab.set_phase(f"{short}-a", how) if how else lab.delete(f"{short}-a"))
    for short in shorts.values():
        await lab.bound(f"{short}-b")


async def test_birens_early_success_does_not_end_the_hand_over(lab):
    node, row = await add(lab, sample(lab, "n1", "Biren", served=False)), SHIPPED["Biren"]
    await lab.create("a", small("Biren"), small("Biren", "second"))
    rest = (await lab.bound("a"))["metadata"]["annotations"][row.allocated].partition(";")[2]
    await annotate(lab, "a", {row.allocated: f";{rest}", names.BIND_PHASE: "success"})
    await lab.annotate_node(node, {names.LOCK: None})
    await lab.create("b", small("Biren"))
    await lab.waits("b", f"still locked for pod {lab.namespace}/a")
    await annotate(lab, "a", {row.allocated: ";;"})
    await lab.bound("b")


async def test_somebody_elses_bare_lock_is_respected_until_it_expires(lab):
    body = sample(lab, "n1", "MLU")
    # Locks from before the term began are an earlier leader's.
    body["metadata"]["annotations"][MLU.lock] = locks.encode_bare(time.time() + 1)
    node = await add(lab, body)
    await lab.create("a", small("MLU"))
    await lab.waits("a", "an unknown holder")
    await lab.annotate_node(node, {MLU.lock: locks.encode_bare(time.time() - 121)})
    await started(lab, "a")


async def test_our_bare_lock_is_cleared_once_its_pod_has_gone(lab):
    node = await add(lab, sample(lab, "n1", "MLU", served=False))
    await lab.create("a", small("MLU"))
    await lab.bound("a")
    assert MLU.lock in await notes(lab, node)
    await lab.delete("a")

    async def cleared():
        return MLU.lock not in await notes(lab, node)

    await eventually(cleared, "the lock to be cleared")


async def test_a_pod_with_only_an_init_container_that_asks_is_locked_for(lab):
    node = await add(lab, sample(lab, "n1", "DCU", served=False))
    await lab.create("a", {"name": "main", "image": "app"}, init=[small("DCU", "setup")])
    await lab.bound("a")
    assert (await lab.lock(node)).endswith(f",{lab.namespace},a")


async def test_no_instance_is_made_while_another_on_the_node_is_terminating(lab):
    await add(lab, sample(lab, "n1", MIG))
    await lab.create("a", mem=4000, annotations={"sandbox.hami.io/stop-seconds": "600"})
    await started(lab, "a")
    await lab.delete("a", grace=600)
    # Events come in order, so the operator has seen the deletion once it has charged this pod.
    full = await lab.node("full", lock_free=True)
    await lab.adopt("marker", full, "full-0,NVIDIA,16000,0:;", gpu=1, mem=16000)
    await lab.charged(full, 16000)
    await lab.create("b", mem=4000)
    await lab.waits("b", f"wait for pod {lab.namespace}/a")
    await lab.delete("a")
    assert "migUUID" in (await started(lab, "b"))["metadata"]["annotations"][DEFAULT.instances]


@pytest.mark.parametrize(
    ("key", "amounts"),
    [("Biren", ""), ("Enflame", r" \(6144 MiB, 1 enflame.com/drs-gcu\)")],
)
async def test_the_log_gives_a_placement_in_the_vendors_own_amounts(lab, key, amounts):
    await add(lab, sample(lab, "n1", key))
    await lab.create("a", small(key))
    line = rf"Placed pod {lab.namespace}/a on \S+, [\w-]+{amounts}: chosen by"

    async def logged():
        return re.search(line, lab.sandbox.processes.log("operator-0").read_text())

    await eventually(logged, "the log line")
