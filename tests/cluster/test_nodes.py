"""Nodes and cards that change under us, and pods that HAMi left running."""

import json

import pytest

from hami_operator.cluster.api import path
from hami_operator.formats import names
from hami_operator.vendors.nvidia import NVIDIA
from tests.bodies import container
from tests.lab import allocated


async def test_an_unhealthy_card_gets_no_pod_until_it_recovers(lab):
    node = await lab.node(cards=2)
    await lab.run("a", mem=1000, annotations={NVIDIA.use_uuids: "n1-0"})
    first, second = lab.cards(count=2)
    await lab.register(node, [first._replace(healthy=False), second])
    await lab.shows("hami_operator_card_available", 1, node=node)
    await lab.create("b", gpu=2, mem=1000)
    await lab.waits("b", "CardNotHealth")
    await lab.charged(node, 1000)
    await lab.register(node, [first, second])
    await lab.running("b")
    await lab.charged(node, 3000)


async def test_a_cordon_takes_effect_and_lifts_at_once(lab):
    node = await lab.node(annotations={names.CORDON: " n1-0 ,other"})
    await lab.create("a", mem=1000)
    await lab.waits("a", "CardCordoned")
    await lab.annotate_node(node, {names.CORDON: None})
    await lab.running("a")


async def test_a_mig_card_takes_no_pod_and_what_runs_on_it_is_counted(lab):
    node = await lab.node(cards=lab.cards(mode="mig"), served=False)
    instance = {"containerIndex": 0, "deviceIndex": 0, "gpuUUID": "n1-0", "profile": "1g.5gb"}
    made = {"migUUID": "MIG-a", "gpuInstanceID": 0, "computeInstanceID": 0}
    reservation = json.dumps([instance | made | {"placement": {"start": 6, "size": 1}}])
    annotations = {NVIDIA.instances: reservation}
    await lab.adopt("new", node, "n1-0,NVIDIA,4864,15:;", gpu=1, annotations=annotations)
    await lab.adopt("old", node, "n1-0[1-2],NVIDIA,10240,0:;", gpu=1)
    await lab.charged(node, 15104)
    await lab.shows("hami_node_gpu_mig_instance_info", 1, node=node, placement_start="6")
    await lab.create("a", mem=10)
    await lab.waits("a", "CardInMigMode")


@pytest.mark.parametrize(
    "handshake", ["Deleted_2020-01-01 00:00:00", "Requesting", "Requesting_2999-01-01 09:00:00"]
)
async def test_a_node_is_out_while_its_plugin_is_dead_and_returns_unaided(lab, handshake):
    node = await lab.node(annotations={"hami.io/node-handshake": handshake})
    await lab.advertise(node, 0)
    await lab.shows("hami_operator_node_problem", 1, node=node)
    await lab.create("a", mem=1000)
    await lab.waits("a", "NodeDevicePluginDown")
    await lab.advertise(node, 10)
    await lab.running("a")


async def test_the_kubelets_device_count_is_respected(lab):
    node = await lab.node(lock_free=True)
    await lab.advertise(node, 2)
    await lab.run("a", mem=1000), await lab.run("also", mem=1000)
    await lab.create("b", mem=1000)
    await lab.waits("b", "NodeDeviceCountExhausted")


async def test_an_unreadable_registration_stops_that_node_alone(lab):
    node = await lab.node(annotations={NVIDIA.register: '[{"id":"n1-0","devmem":"lots"}]'})
    await lab.create("a", mem=1000)
    await lab.waits("a", "a card's devmem is 'lots'")
    await lab.register(node, lab.cards())
    await lab.running("a")


async def test_a_pod_on_a_card_that_has_gone_is_reported_and_counts_again_if_it_returns(lab):
    node = await lab.node(cards=2)
    await lab.run("a", mem=9000, annotations={NVIDIA.use_uuids: "n1-1"})
    await lab.register(node, lab.cards(count=1))
    assert "n1-1" in await lab.event("a", "CardLost")
    await lab.shows("hami_operator_stranded_pod", 1, node=node, pod="a")
    await lab.register(node, lab.cards(count=2))
    await lab.charged(node, 9000)
    await lab.shows("hami_operator_stranded_pod", 0, node=node)


async def test_a_node_deleted_and_made_again_keeps_its_pods_charges(lab):
    node = await lab.node()
    await lab.run("a", mem=9000)
    await lab.api.delete(path("nodes", name=node))
    await lab.shows("hami_gpu_memory_limit_bytes", 0, node=node)
    await lab.node()
    await lab.create("b", mem=9000)
    await lab.waits("b", "CardInsufficientMemory")


async def test_an_unreadable_allocation_occupies_its_node_and_is_reported(lab):
    node = await lab.node(served=False)
    await lab.adopt("odd", node, "n1-0,NVIDIA,much,0:;", gpu=1)
    assert "n1-0,NVIDIA,much,0" in await lab.event("odd", "AllocationUnreadable")
    await lab.shows("hami_operator_unaccounted_pod", 1, node=node, pod="odd")
    await lab.create("a", mem=1)
    await lab.waits("a", f"pod {lab.namespace}/odd may be using")
    other = await lab.team("other")
    await other.create("b", mem=1)
    assert "odd" not in await other.waits("b", "NodeHasUnaccountedPod")
    await other.delete("b")
    await lab.delete("odd")
    await lab.bound("a")


async def test_a_gpu_pod_for_another_scheduler_is_reported_and_reserves_nothing(lab):
    await lab.node()
    await lab.unattended("lost", gpu=1)
    assert names.SCHEDULER in await lab.event("lost", "WrongScheduler")
    await lab.run("a", gpu=1)


async def test_pods_that_hami_placed_are_adopted_beside_new_ones(lab):
    node = await lab.node(served=False)
    shifted = (container(gpu=1, mem=3000), container("plain"))
    await lab.adopt("shifted", node, "n1-0,NVIDIA,3000,0:;", *shifted, init=[container("i")])
    policy = {names.CARD_POLICY: "typo"}
    await lab.adopt("typo", node, ",,0,0:;n1-0,NVIDIA,4000,0:;", *shifted[::-1], annotations=policy)
    await lab.charged(node, 7000)
    await lab.shows(
        "hami_vgpu_memory_allocated_bytes", 3000 * 2**20, pod="shifted", container_index="1"
    )
    await lab.create("new", mem=9000)
    assert allocated(await lab.bound("new")) == "n1-0,NVIDIA,9000,0:;"
    await lab.create("extra", mem=1)
    await lab.waits("extra", "CardInsufficientMemory")
