"""From readings of cards and regions to each pod's use."""

import random

import pytest

from hami_operator.agent.drivers import Gpu, Process
from hami_operator.agent.lister import Entry, Listing
from hami_operator.agent.regions import Device, Region, Signals
from hami_operator.agent.sampling import Sampler
from hami_operator.agent.tenants import read_resident
from hami_operator.model.activity import Draw
from tests.agent.values import MIB, A, B, bound_pod, container

NOTEBOOK, SERVER, STRANGER = 11, 22, 99
"""PIDs. The first two are in the pods of these names."""
ASLEEP = Process(NOTEBOOK, 500 * MIB)
AT_WORK = Process(SERVER, 900 * MIB, cores=40)


def resident(name, cards=(A,), phase="Running"):
    status = {"name": "main", "containerID": f"cri://{name}", "state": {"running": {}}}
    body = bound_pod(name, container(cards=cards), phase=phase, containerStatuses=[status])
    return read_resident(body)


def card(*processes, uuid=A, **fields):
    load = max((each.cores for each in processes), default=0)
    used = sum(each.memory or 0 for each in processes)
    return Gpu(uuid, 0, "A10", used=used, processes=processes, load=load)._replace(**fields)


def region(last_kernel=1, used=0, recent=0):
    return Region(
        (Device(A, 0, 0, used=used * MIB),), 1, 1, Signals(1, recent), last_kernel, (0, 0)
    )


class Node:
    def __init__(self, *names):
        self.pods = {name: resident(name) for name in names}
        self.living = {NOTEBOOK: {"notebook"}, SERVER: {"server"}}
        self.sampler, self.now = Sampler(lambda pid: self.living.get(pid, set())), 0

    def run(self, seconds, *gpus, mapped=None):
        """The notebook's activity after this long. `mapped` is its region."""
        tenant = self.pods["notebook"].tenants["main"]
        listing = Listing((Entry("notebook_main", "", mapped, tenant),) if mapped else ())
        for _ in range(seconds // 5):
            self.now += 5
            self.latest = self.sampler.sample(self.pods, gpus, listing, self.now)
        return self.latest["notebook"]


@pytest.fixture
def node():
    """The notebook is idle beside a busy neighbour."""
    node = Node("notebook", "server")
    assert node.run(605, card(ASLEEP, AT_WORK), mapped=region()).idle == 600
    return node


def test_each_pod_on_a_shared_card_gets_its_own_figures(node):
    assert node.latest == {
        "notebook": ((Draw(500, 0, 500, 0),), 600, 600, False),
        "server": ((Draw(900, 40, 900, 40),), 600, None, True),
    }


@pytest.mark.parametrize(
    ("process", "mapped"),
    [
        pytest.param(ASLEEP._replace(cores=3), region(), id="a graph, which libvgpu misses"),
        pytest.param(ASLEEP._replace(other_work=True), region(), id="encoding"),
        pytest.param(ASLEEP, region(last_kernel=2), id="a launch too short for the samples"),
        pytest.param(ASLEEP, region(used=700), id="an allocation"),
    ],
)
def test_any_sign_of_work_ends_idleness_at_once(node, process, mapped):
    found = node.run(5, card(process, AT_WORK), mapped=mapped)
    assert (found.idle, found.busy) == (None, True)


@pytest.mark.parametrize(
    "gpus",
    [
        pytest.param([card(ASLEEP, AT_WORK, load=None)], id="no samples"),
        pytest.param([card(ASLEEP, AT_WORK, answers=False)], id="a silent card"),
        pytest.param([card(ASLEEP, AT_WORK, partitioned=True)], id="MIG"),
        pytest.param([card(ASLEEP, AT_WORK, Process(STRANGER, cores=1))], id="a stranger's work"),
        pytest.param([card(ASLEEP, load=30)], id="work by no process"),
        pytest.param([], id="no card"),
    ],
)
def test_what_cannot_be_seen_is_unknown_and_the_count_starts_again(node, gpus):
    found = node.run(300, *gpus, mapped=region())
    assert (found.idle, found.draws[0].cores, found.draws[0].peak_memory) == (None, None, 500)
    assert node.run(100, card(ASLEEP, AT_WORK), mapped=region()).idle <= 100


def test_work_that_could_be_anybodys_counts_in_everybodys_peak(node):
    assert node.run(5, card(ASLEEP, load=30), mapped=region()).draws == (Draw(500, None, 500, 30),)


def test_a_gap_longer_than_the_drivers_memory_starts_the_count_again(node):
    node.now += 6
    found = node.run(5, card(ASLEEP, AT_WORK), mapped=region())
    assert (found.idle, found.busy) == (None, False)


def test_the_last_samples_of_a_neighbour_that_has_ended_are_still_its_own(node):
    del node.pods["server"], node.living[SERVER]
    assert node.run(5, card(ASLEEP, AT_WORK._replace(memory=None)), mapped=region()).idle == 605


def test_a_pod_whose_launch_is_held_back_is_busy_but_a_pause_wakes_nobody(node):
    gpu = card(ASLEEP, AT_WORK)
    assert node.run(100, gpu, mapped=region(recent=-1)).idle == 700
    assert node.run(600, gpu, mapped=region(last_kernel=2, recent=-1)).busy


def test_a_pod_alone_on_its_card_needs_neither_a_region_nor_process_ids():
    node = Node("notebook")
    assert node.run(10, card(used=9000 * MIB, load=70))[::3] == ((Draw.of(9000, 70),), True)
    found = node.run(100, card(used=9000 * MIB))
    assert (found.draws, found.idle) == ((Draw(9000, 0, 9000, 70),), 100)


def test_memory_of_unseen_processes_is_not_taken_for_none():
    assert Node("notebook", "server").run(10, card(used=9000 * MIB)).draws[0].memory is None


def test_time_before_a_pod_takes_to_its_card_does_not_count_as_watched():
    node = Node("notebook", "server")
    assert node.run(900, card(AT_WORK)).watched == 0
    assert node.run(10, card(ASLEEP, AT_WORK)).watched == 10


def test_a_container_that_is_said_to_wait_is_not_idle_while_nobodys_work_goes_on():
    node, status = Node("server"), {"name": "main", "state": {"waiting": {}}}
    body = bound_pod("notebook", container(), phase="Running", containerStatuses=[status])
    node.pods["notebook"] = read_resident(body)
    assert node.run(105, card(AT_WORK)).idle == 100
    assert node.run(100, card(AT_WORK, ASLEEP._replace(cores=30))).idle is None


def test_a_pod_that_has_yet_to_start_is_not_idle():
    node = Node()
    node.pods["notebook"] = resident("notebook", phase="Pending")
    assert node.run(300, card()).idle is None


@pytest.mark.parametrize("seed", range(10))
def test_idle_time_never_reaches_back_past_work_on_any_card(seed):
    draw, node, worked, longest = random.Random(seed), Node("server"), 0, 0
    node.pods["notebook"] = resident("notebook", (A, B))
    for _ in range(400):
        gpus = [card(ASLEEP, AT_WORK), card(ASLEEP, uuid=B)]
        if draw.random() < 0.03:
            at, worked = draw.randrange(2), node.now + 5
            pid = draw.choice([NOTEBOOK, STRANGER])
            seen = card(Process(pid, cores=5), uuid=gpus[at].uuid)
            gpus[at] = draw.choice([seen, seen._replace(processes=()), seen._replace(load=None)])
        idle = node.run(5, *gpus).idle or 0
        assert idle <= node.now - worked
        longest = max(longest, idle)
    assert longest
