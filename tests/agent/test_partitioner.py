"""Making and destroying instances, through nvidia-ml-py."""

import asyncio

import pynvml
import pytest

from hami_operator.agent import deeds
from hami_operator.agent.drivers import MigError
from hami_operator.agent.nvml import Nvml
from hami_operator.model.cards import Card
from hami_operator.model.requests import Ask, Container
from tests.agent.hosts import put
from tests.agent.mig_cards import A100, H100, MODELS, RTX_PRO
from tests.agent.partitioning import CARD, Bench
from tests.agent.waiting import until


@pytest.fixture
async def bench(cards, tmp_path):
    cards.install(A100)
    bench = Bench(tmp_path)
    await bench.round()
    return bench


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
async def test_every_size_on_offer_can_be_made_at_each_of_its_places(cards, bench, model):
    """The driver calls each of these cards by a name that no table has."""
    cards.install(model)
    await bench.round()
    plain = {row[0]: row for row in model.values() if "+" not in row[0]}
    assert bench.starts() == {name: list(row[-1]) for name, row in plain.items()}
    for name, starts in bench.starts().items():
        assert bench.sizes[name].memory == plain[name][2]
        for start in starts:
            await bench.provide(f"{name}-{start}", bench.share(name, start))
            assert cards[0].standing() == {start: name}
            bench.live.clear()
            await bench.round()
            assert cards[0].standing() == {}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
async def test_the_cores_of_instances_that_fit_together_come_to_at_most_100(cards, bench, model):
    cards.install(model)
    await bench.round()

    def most(options):
        rests = ((own, [o for o in options if o[0] > at and not o[0] & at]) for at, own in options)
        return max((own + most(rest) for own, rest in rests), default=0)

    assert most([(at, size.cores) for size in bench.sizes.values() for at in size.places]) == 100


@pytest.mark.parametrize("memory", [5000, 5120])
async def test_a_size_is_what_the_driver_says_and_not_what_its_name_says(cards, bench, memory):
    card = Card(CARD, 0, "NVIDIA", 40960, sizes=tuple(bench.sizes.values()))
    assert Ask(Container("main", 0), 1, memory, 100, 0).size_on(card).name == "1g.10gb"


async def test_double_memory_comes_with_all_its_processors(cards, bench):
    cards.install(H100)
    await bench.round()
    await bench.provide("a", bench.share("1g.20gb", 6))
    assert cards[0].at[6].compute - 1 == pynvml.NVML_COMPUTE_INSTANCE_PROFILE_1_SLICE_REV1


async def test_an_order_that_the_driver_would_fail_by_itself_fits(cards, bench):
    for name, start in (("1g.5gb", 0), ("1g.5gb", 1), ("2g.10gb", 2), ("3g.20gb", 4)):
        await bench.provide(f"pod-{start}", bench.share(name, start))
    assert len(cards[0].standing()) == 4


async def test_containers_of_one_pod_share_an_instance_and_two_pods_never(cards, bench):
    cards.install(H100)
    await bench.round()
    one, other = bench.share("1g.10gb", 0), bench.share("2g.20gb", 2)
    both = await bench.uuids("a", one, other)
    assert len(set(both)) == 2
    assert await bench.uuids("a", other) == both[1:]
    bench.restart()
    await bench.round()
    for share in (one, bench.share("3g.40gb", 0)):
        with pytest.raises(MigError, match="pod team/a has an instance at unit 0"):
            await bench.provide("b", share)
    assert cards.state.serial == 2


async def test_a_place_or_profile_that_the_card_lacks_is_refused(cards, bench):
    share = bench.share("2g.10gb", 0)
    for wrong in (share._replace(marks=share.marks << 16), share._replace(cores=50)):
        with pytest.raises(MigError, match="no such profile at units"):
            await bench.provide("a", wrong)
    await bench.provide("a", share._replace(cores=29))  # As HAMi rounds it.
    assert cards[0].standing() == {0: "2g.10gb"}


async def test_partial_work_is_rolled_back_and_the_bad_place_is_left_out_for_a_while(cards, bench):
    first, second, third = (bench.share("1g.5gb", start) for start in range(3))
    await bench.provide("a", first)
    cards.make(0, "2g.10gb", 2)
    with pytest.raises(MigError, match="somebody else made is in the way"):
        await bench.provide("a", first, second, third)
    assert cards[0].standing() == {0: "1g.5gb", 2: "2g.10gb"}
    cards.state.fill_error = pynvml.NVML_ERROR_UNKNOWN
    with pytest.raises(MigError, match="Unknown Error"):
        await bench.provide("b", second)
    assert cards[0].standing() == {0: "1g.5gb", 2: "2g.10gb"}
    await bench.round(after=10)
    assert bench.starts()["1g.5gb"] == [0, 4, 5, 6]
    await bench.round(after=300)
    assert bench.starts()["1g.5gb"] == [0, 1, 4, 5, 6]


async def test_nothing_is_made_that_cannot_be_recorded(cards, bench):
    bench.file.with_name(".instances.json.new").mkdir()
    with pytest.raises(IsADirectoryError):
        await bench.provide("a", bench.share("1g.5gb", 0))
    assert cards.state.serial == 0


async def test_in_use_is_retried_with_back_off_and_the_place_is_withdrawn(cards, bench):
    await bench.provide("a", bench.share("2g.10gb", 2))
    cards[0].at[2].clings = 5
    bench.live.clear()
    tries = []
    for second in range(31):
        before = cards[0].at[2].clings
        await bench.round(after=1)
        tries += [second] * (before - cards[0].at[2].clings)
        assert bench.starts()["1g.5gb"] == [0, 1, 4, 5, 6]
        assert bench.starts()["3g.20gb"] == [4]
        assert "team/a, which has ended" in bench.partitioner.complaints(CARD)[0]
    assert tries == [0, 1, 3, 7, 15]
    await bench.round(after=1)
    assert (cards[0].standing(), bench.starts()["3g.20gb"]) == ({}, [0, 4])
    assert bench.partitioner.complaints(CARD) == []


async def test_a_pod_waits_for_a_place_that_is_freed_late_and_for_no_other(cards, bench, tmp_path):
    bench = Bench(tmp_path, patience=10)
    await bench.round()
    large, small = bench.share("3g.20gb", 0), bench.share("1g.5gb", 6)
    await bench.provide("old", bench.share("1g.5gb", 1))
    cards[0].at[1].processes = 1
    bench.live.clear()
    await bench.provide("elsewhere", small)
    call = asyncio.create_task(bench.provide("new", large))
    await until(lambda: bench.partitioner.complaints(CARD), "the first try")
    cards[0].at[1].processes, cards[0].at[1].clings = 0, 1
    await call
    assert cards[0].standing() == {0: "3g.20gb", 6: "1g.5gb"}


@pytest.mark.parametrize("cgroup", ["kubepods/poda-1/c", "../kubepods-poda_1.slice/c.scope"])
async def test_a_pod_that_was_deleted_by_force_keeps_its_place_while_it_runs(
    cards, bench, tmp_path, cgroup
):
    share = bench.share("1g.5gb", 0)
    await bench.provide("a-1", share)
    process = put(tmp_path / "host", "/proc/77/cgroup", f"0::/{cgroup}\n")
    bench.live.clear()
    with pytest.raises(MigError, match="its containers still run"):
        await bench.provide("next", share)
    assert 0 not in bench.starts()["1g.5gb"]
    process.unlink()
    await bench.provide("next", share)
    assert (cards.state.serial, bench.starts()["1g.5gb"][0]) == (2, 0)


async def test_a_pod_that_the_watch_does_not_have_yet_keeps_its_instance(cards, bench):
    await bench.provide("new", bench.share("1g.5gb", 0))
    await bench.partitioner.tend(CARD, live=(), claims=())
    assert cards[0].standing() == {0: "1g.5gb"}


async def test_other_peoples_instances_are_served_as_they_are(cards, bench):
    cards.make(0, "1g.5gb+me", 0)
    cards.make(0, "1g.5gb", 1, filled=False)
    cards.make(0, "2g.10gb", 2).compute = 1  # Only half of it is a compute instance.
    theirs = cards.make(0, "2g.10gb", 4)
    await bench.round()
    offer = {"1g.5gb": [6], "1g.5gb+me": [0], "1g.10gb": [6], "2g.10gb": [4]}
    assert bench.starts() == offer
    shares = bench.share("1g.5gb+me", 0), bench.share("2g.10gb", 4)
    assert await bench.uuids("a", *shares) == ["MIG-0-1", "MIG-0-5"]
    theirs.processes = 1
    await bench.round()
    assert bench.starts() == offer
    with pytest.raises(MigError, match="pod team/a has"):
        await bench.provide("b", shares[1])
    bench.live.clear()
    await bench.round()
    assert "2g.10gb" not in bench.starts()
    with pytest.raises(MigError, match="a process still uses"):
        await bench.provide("c", shares[1])
    assert (len(cards[0].standing()), cards.state.serial) == (4, 4)


@pytest.mark.parametrize("sign", ["boot", "module", "release", "garbled record"])
async def test_a_look_alike_of_our_instance_is_not_destroyed(
    cards, bench, tmp_path, monkeypatch, sign
):
    module = put(tmp_path / "host", "/sys/module/nvidia/version").parent
    [uuid] = await bench.uuids("a", bench.share("2g.10gb", 2))
    if sign == "boot":
        monkeypatch.setattr(deeds, "boot_id", lambda: "another")
    elif sign == "module":
        module.rename(module.with_name("unloaded"))
        module.mkdir()
    elif sign == "release":
        await bench.partitioner.let_go()
    else:
        bench.file.write_text("[")
    cards.reset()
    cards.make(0, "2g.10gb", 2)
    bench.live.clear()
    bench.restart()
    await bench.round()
    assert (cards[0].standing(), await bench.uuids("b", bench.share("2g.10gb", 2))) == (
        {2: "2g.10gb"},
        [uuid],
    )
    assert cards.state.serial == 2


async def test_lost_instances_come_back_for_live_pods_unasked(cards, bench):
    cards.state.ids_by_order = 1
    cards.make(0, "1g.5gb", 6).id = 9
    await bench.round()
    given = {
        start: await bench.uuids(f"pod-{start}", bench.share("1g.5gb", start))
        for start in (3, 0, 6, 2)
    }
    cards.reset()
    bench.live.remove("pod-2")
    bench.restart()
    await bench.round()
    back = {each.deed.start: [each.partition.uuid] for each in bench.partitioner.held()}
    assert back == {3: given[3], 0: given[0]}


@pytest.mark.parametrize("reset", [False, True])
async def test_an_adopted_instance_is_destroyed_only_if_we_have_rebuilt_it(cards, bench, reset):
    bench.claim("a", bench.share("2g.10gb", 2))
    cards.make(0, "2g.10gb", 2).processes = 1
    await bench.round()
    assert (bench.starts()["2g.10gb"], bench.starts()["1g.5gb"]) == ([0, 2, 4], [0, 1, 4, 5, 6])
    if reset:
        cards.reset()
        await bench.round()
    assert [(each.deed.owner.uid, each.deed.given) for each in bench.partitioner.held()] == [
        ("a", ("MIG-0-3", 3))
    ]
    cards[0].at[2].processes = 0
    bench.live.clear()  # The watch, which gives the claims, trails.
    for _ in range(2):
        await bench.round()
        assert (cards[0].standing(), list(bench.partitioner.held())) == (
            {} if reset else {2: "2g.10gb"},
            [],
        )
    assert cards.state.serial == 1 + reset


async def test_instances_that_were_lost_with_the_record_come_back_in_their_old_order(cards, bench):
    cards.state.ids_by_order = 1
    for start, number in ((0, 2), (1, 1)):
        bench.claim(f"pod-{start}", bench.share("1g.5gb", start), (f"MIG-0-{number}", number))
    bench.claim("overlaps", bench.share("2g.10gb", 0))
    bench.claim("no such profile", bench.share("1g.5gb", 5)._replace(cores=50))
    await bench.round()
    back = {each.deed.owner.uid: each.partition.uuid for each in bench.partitioner.held()}
    assert (back, cards.state.serial) == ({"pod-0": "MIG-0-2", "pod-1": "MIG-0-1"}, 2)
    assert bench.partitioner.complaints(CARD) == []


async def test_no_pod_gets_the_uuid_that_the_kubelet_still_has_for_another(cards, bench):
    cards.state.ids_by_order = 1
    shares = [bench.share("1g.5gb", start) for start in range(3)]
    await bench.provide("gone", shares[0])
    await bench.provide("stays", shares[1])
    bench.live.remove("gone")
    cards.reset()
    await bench.round()
    assert "team/stays has come back with another UUID" in bench.partitioner.complaints(CARD)[0]
    with pytest.raises(MigError, match="pod team/stays would take it"):
        await bench.provide("new", shares[2])
    assert list(cards[0].standing()) == [1]


async def test_without_the_capability_the_driver_refuses_and_we_say_so(cards, bench):
    cards.state.forbidden = 1
    with pytest.raises(OSError, match="cannot read its MIG instances: Insufficient Permissions"):
        await bench.round()


def test_a_reading_tells_the_mode_and_no_utilisation(cards):
    cards.install(RTX_PRO, A100, None)
    cards[1].mode = 0
    gpus = Nvml(10).read().gpus
    assert [(each.partitioned, each.next_partitioned, each.utilization) for each in gpus] == [
        (True, True, None),
        (False, True, 0),
        (False, None, 0),
    ]
    assert all(each.answers and not each.needs_reset for each in gpus)
