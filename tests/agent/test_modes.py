"""Which cards are to have MIG, when their mode may change, and what they offer meanwhile."""

import pytest
from immutables import Map

from hami_operator.agent import inventory, matching, modes, slots
from hami_operator.agent.attribution import attribute
from hami_operator.agent.drivers import Gpu, Layout, Partition, Process
from hami_operator.agent.health import Condition
from hami_operator.agent.profiles import Cut, place
from hami_operator.agent.settings import AgentSettings, Sharing
from hami_operator.formats import FormatError
from hami_operator.model.cards import Card, Size
from hami_operator.vendors.nvidia import NVIDIA
from tests.agent.values import MIB, A, B, bound_pod, container, with_places

OFF = Gpu(A, 0, "A100", 40960 * MIB, next_partitioned=False)
ON = OFF._replace(partitioned=True, next_partitioned=True)
SHARED, CUT = bound_pod("shared"), with_places(bound_pod("cut"), (0, 1))
ELSEWHERE = bound_pod("elsewhere", container(cards=(B,)))


def decide(gpu, wanted, *bodies, may=True, standing=(), offered=False):
    pods = matching.live(bodies, matching.USUAL)
    return modes.decide(gpu, wanted, may, Layout((), standing), pods, offered)


@pytest.mark.parametrize(
    ("document", "wanted"),
    [
        ({}, [None, None]),
        ({"mode": " MIG "}, [True, True]),
        ({"mode": "hami_core"}, [False, False]),
        ({"mig-cards": 1}, [False, True]),
        ({"mode": "mig", "mig_cards": f"{A.upper()}, 7"}, [True, False]),
        ({"mode": "mig", "excluded_cards": 0}, [None, True]),
        ({"mode": "hami-core", "nodes": [{"name": "n1", "mig_cards": [0]}]}, [True, False]),
        ({"mig_cards": 0, "nodes": [{"name": "n1", "mode": "hami-core"}]}, [False, False]),
        ({"nodeconfig": [{"name": "n1", "operatingmode": "mig"}]}, [True, True]),
        ({"mode": "mig", "nodeconfig": [{"name": "n1", "operatingmode": "hami-core"}]}, [None] * 2),
    ],
)
def test_the_settings_choose_cards(document, wanted):
    settings = AgentSettings.of(document, {"node_name": "n1"}).on_node({})
    assert [settings.wants_mig(gpu) for gpu in (OFF, Gpu(B, 1, "A100"))] == wanted


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"mode": "mps"}, "'hami-core' or 'mig'"),
        ({"mode": False}, "'hami-core' or 'mig'"),  # As YAML reads `off`.
        ({"mode": "hami-core", "mig_cards": 0}, "mig_cards needs mode mig"),
        ({"mig_cards": "first"}, "mig_cards: .* is not an index"),
    ],
)
def test_a_mistake_names_its_cause(document, cause):
    with pytest.raises(FormatError, match=cause):
        AgentSettings.of(document, {"node_name": "n1"})


def test_a_card_in_use_keeps_its_mode_and_says_why():
    unknown = bound_pod("unknown")
    del unknown["metadata"]["annotations"][NVIDIA.allocated]
    for verdict, cause in (
        (decide(OFF, True, SHARED), "on once its pods have ended, such as default/shared"),
        (decide(OFF, True, unknown), "default/unknown"),
        (decide(ON, False, CUT), "off once its pods have ended, such as default/cut"),
        (decide(OFF._replace(processes=(Process(7),)), True), "as 7 does"),
        (decide(ON, False, standing=(Partition(1, 19, 0, 1),)), "nvidia-smi mig"),
        (decide(OFF, True, offered=True), "is being turned on"),
        (decide(OFF, True, may=False), "hami.io/mig=true"),
        (decide(ON, True, may=False), "hami.io/mig=true"),
        (decide(ON, None), "set mode to mig"),
        (decide(OFF._replace(next_partitioned=True), None), "pending"),
        (decide(ON._replace(next_partitioned=False), None), "pending"),
    ):
        assert (verdict.closed, verdict.switch, cause in verdict.text) == (True, False, True)


def test_a_free_card_changes_also_for_pods_that_a_reboot_has_left_without_mig():
    finished = bound_pod("finished", phase="Succeeded")
    assert decide(OFF, True, ELSEWHERE, finished, CUT).switch
    assert decide(ON, False, ELSEWHERE).switch


def test_instances_that_went_with_the_mode_do_not_keep_it_from_coming_back():
    """From Hopper on, loading the driver again turns MIG off. Such a card is not surveyed."""
    assert decide(OFF, True, standing=(Partition(1, 19, 0, 1),)).switch


def test_a_card_that_is_as_it_should_be_takes_pods():
    assert decide(ON, True, CUT) == decide(OFF, False, SHARED, may=False) == modes.Verdict()
    assert decide(OFF._replace(next_partitioned=None), True) == modes.Verdict(
        "it has no MIG, so it is shared in software"
    )


def test_a_mig_card_is_not_scaled_and_has_a_slot_for_each_smallest_instance():
    sharing, sizes = Sharing(split_count=2, memory_scaling=2, core_scaling=2), (Size("1g", 4864),)
    for gpu, memory in ((ON._replace(reserved=MIB), 40960), (ON._replace(total=None), 40192)):
        cards, cuts = Map({A: Condition(gpu)}), {A: Cut(sizes, 7, 40192)}
        [card] = inventory.offered(cards, sharing, {}, cuts)
        assert card == Card(A, 0, "NVIDIA-A100", memory, 100, 7, mode="mig", sizes=sizes)
        assert inventory.whole(cards, sharing, cuts)[0].slots == 7


def test_the_kubelet_is_steered_to_a_device_for_each_instance():
    available = [f"{card}-{slot}" for card in "ab" for slot in range(4)]
    assert slots.preferred(["b", "b", "b"], available, ["b-0"]) == ["b-0", "b-1", "b-2"]


def test_no_container_on_a_mig_card_is_known_to_rest():
    found = attribute(ON._replace(load=0), {("a", "main"): None}, [("b", "main")], {})
    assert [each.worked for each in found.values()] == [None, None]


def test_a_share_must_suit_the_cards_mode_and_overlap_no_other_pods():
    def granted(body, *others, cut=True):
        bodies, card = [body, *others], Card(A, 0, "A100", 40960, partitioned=cut)
        waiting = matching.Waiting(body, body["spec"]["containers"][0], 1)
        return matching.granted(
            waiting, bodies, dict.fromkeys(map(matching.key, bodies)), "n1", [card]
        )

    assert granted(CUT, with_places(bound_pod("next"), (1, 1)))[0].place == place(0, 1)
    with pytest.raises(matching.RefusedError, match="pod default/large has its place"):
        granted(CUT, with_places(bound_pod("large"), (0, 4)))
    for body, cut in ((SHARED, True), (CUT, False)):
        with pytest.raises(matching.RefusedError, match="in another mode than it has now"):
            granted(body, cut=cut)
