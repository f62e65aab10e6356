import random
from collections import Counter
from itertools import combinations, product

import pytest

from hami_operator.formats.refusals import explain
from hami_operator.model.allocations import Grant, Share, footprint
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import CardPolicy, NodePolicy, Policy, Role
from hami_operator.placement.fit import MOST_WORK, alternatives, fit, search
from hami_operator.placement.placer import Placer
from hami_operator.placement.quota import UNLIMITED, allowance
from tests.placement.worlds import random_books, random_request, running
from tests.values import ask, card, node, place, pod, request


def is_legal(book, wants, left, allocation):
    """The rules, written again without any of the search's code."""
    cards = {each.uuid: (each, used) for each, used in zip(book.node.cards, book.used, strict=True)}
    for at, (asked, grant) in enumerate(zip(wants.asks, allocation, strict=True)):
        given = [cards[share.card][0] for share in grant.shares]
        if len(set(given)) != asked.cards:
            return False
        if wants.policy.numa_bind and len({each.numa for each in given}) > 1:
            return False
        earlier = [g for g in allocation[:at] if g.container.role is not Role.INIT]
        for share in grant.shares:
            each, used = cards[share.card]
            own = [other for g in earlier for other in g.shares if other.card == share.card]
            cores = used.cores + sum(other.cores for other in own)
            alone = wants.policy.exclusive or any(s.cores == 100 for s in (share, *own))
            if not (
                share[1:3]
                == (asked.memory or max(1, each.memory * asked.percent // 100), asked.cores)
                and each.usable
                and wants.selector.accepts_model(each.model)
                and wants.selector.accepts_uuid(each.uuid)
                and wants.selector.accepts_mode(each.mode)
                and used.slots + len(own) < each.slots
                and used.memory + sum(other.memory for other in own) + share.memory <= each.memory
                and cores + share.cores <= each.cores
                and (cores < each.cores or not each.cores)
                and not used.exclusive
                and not (alone and used.slots + len(own))
            ):
                return False
    return (
        not (book.node.problem or book.unaccounted or book.stalled)
        and book.devices + wants.devices <= book.node.devices
        and not left.refuses(Charge.of(pod(wants=wants), "n0", allocation, Stage.HELD).amount)
    )


def every_allocation(book, wants):
    def grants(asked):
        for cards in combinations(book.node.cards, asked.cards):
            shares = (Share(each.uuid, asked.memory_on(each), asked.cores) for each in cards)
            yield Grant(asked.container, tuple(shares))

    return product(*map(grants, wants.asks))


def test_fit_agrees_with_brute_force():
    chance, fitted = random.Random(1), 0
    for _ in range(6000):
        books, wants = random_books(chance, most_cards=5), random_request(chance, (1, 2, 2, 3))
        book, left = books.book("n0"), allowance(books, pod(wants=wants))
        result = fit(book, wants, left)
        if isinstance(result, Refusal):
            assert explain(result)
            options = every_allocation(book, wants)
            assert not any(is_legal(book, wants, left, each) for each in options), (book, wants)
        else:
            fitted += 1
            assert is_legal(book, wants, left, result), (book, wants)
    assert 600 < fitted < 5400


def outline(book, allocation, by_name):
    """Equal for allocations that only swap cards of one kind and state, unless `by_name`."""
    held = [{share.card for share in grant.shares} for grant in allocation]
    cards = Counter(
        (each if by_name else each[2:], used, tuple(each.uuid in cards for cards in held))
        for each, used in zip(book.node.cards, book.used, strict=True)
    )
    return frozenset(cards.items())


@pytest.mark.parametrize("by_name", [False, True])
def test_alternatives_are_those_of_brute_force_once_each(by_name):
    chance, several = random.Random(5), 0
    for _ in range(1500):
        books, wants = random_books(chance, most_cards=5), random_request(chance, (1, 2, 2, 3))
        book, left = books.book("n0"), allowance(books, pod(wants=wants))
        found = list(alternatives(book, wants, left, by_name))
        legal = [
            each for each in every_allocation(book, wants) if is_legal(book, wants, left, each)
        ]
        assert all(is_legal(book, wants, left, each) for each in found)
        expected = {outline(book, each, by_name) for each in legal}
        assert Counter(outline(book, each, by_name) for each in found) == Counter(expected)
        assert not found or found[0] == fit(book, wants, left)
        several += len(found) > 1
    assert several > 150


def test_each_alternative_gets_its_own_work():
    book, wants = NodeBook.of(node(cards=16)), request(ask(1000), ask(1000), ask(1000))
    assert sum(1 for _ in alternatives(book, wants, UNLIMITED, by_name=True)) == 16**3
    assert sum(1 for _ in alternatives(book, wants, UNLIMITED)) == 5


def test_a_search_too_large_to_finish_stops_at_its_bound():
    # Beside twelve large shares there is room for 24 small ones and not 27, which no count shows.
    sizes = [9000 + n for n in range(12)] + [5000 + n for n in range(9)]
    book = NodeBook.of(node(cards=[card(i, memory=16000 + i) for i in range(16)]))
    wants = request(*(ask(size, cards=1 if size > 8000 else 3) for size in sizes))
    outcome = search(book, wants, UNLIMITED)
    assert outcome.cut_short
    assert MOST_WORK < outcome.work < 1.25 * MOST_WORK
    assert list(alternatives(book, wants, UNLIMITED)) == []


@pytest.mark.parametrize("order", [(), (CardPolicy.SPREAD,), (CardPolicy.BINPACK,)])
def test_containers_cut_from_the_cards_are_put_together_again(order):
    chance = random.Random(2)
    for _ in range(40):
        cuts = [chance.randrange(1000, 16000, 1000) for _ in range(8)]
        sizes = [*cuts, *(16000 - cut for cut in cuts)]
        chance.shuffle(sizes)
        wants = request(*map(ask, sizes), policy=Policy(cards=order))
        allocation = fit(NodeBook.of(node(cards=8)), wants)
        assert [used.memory for _, used in footprint(allocation)] == [16000] * 8


def test_a_hopeless_pod_with_many_containers_is_refused_for_what_it_lacks():
    wants = request(*(ask(5500 + position) for position in range(17)))
    assert fit(NodeBook.of(node(cards=8)), wants).reason is Reason.MEMORY


def test_a_pod_without_gpus_fits_anywhere():
    assert fit(Snapshot().book("unknown"), request()) == ()


def test_impossible_pods_name_their_shortfall_and_hinder_nobody():
    books = Snapshot.of([node("two", 2), node("zero", [card(0, "zero", memory=0)])])
    placer, names = Placer(), ["two", "zero"]
    many, huge, ordinary = pod(ask(1000, cards=4)), pod(ask(999999)), pod(ask(1000))
    for each in (many, huge, ordinary):
        placer.learn(each)

    assert placer.choose(books, many, names) is None
    for refusal in map(placer.refusals(books, many, names).get, names):
        assert "fewer than 4 cards" in explain(refusal)
        assert "physical cards and not the slots" in explain(refusal)
    assert placer.choose(books, huge, names) is None
    too_small = Refusal(Reason.TOO_SMALL, "999999 MiB")
    assert placer.refusals(books, huge, names) == {"two": too_small, "zero": too_small}
    assert placer.choose(books, ordinary, names).node == "two"


def test_a_sidecar_is_charged_beside_the_app():
    books = place(Snapshot.of([node()]), pod(ask(6000, role=Role.SIDECAR), ask(6000)))
    assert books.book("n1").used[0].memory == 12000
    assert fit(books.book("n1"), request(ask(6000))) == Refusal(Reason.MEMORY, "6000 MiB")


def test_an_init_container_runs_beside_the_sidecars_declared_before_it():
    book, sidecar, init = NodeBook.of(node()), ask(6000, role=Role.SIDECAR), Role.INIT
    assert fit(book, request(sidecar, ask(12000, role=init))).reason is Reason.MEMORY
    [(_, used)] = footprint(fit(book, request(ask(12000, role=init), sidecar)))
    assert used.memory == 12000
    [(_, used)] = footprint(fit(book, request(sidecar, ask(9000, role=init), ask(1000))))
    assert used.memory == 15000


@pytest.mark.parametrize("node_policy", NodePolicy)
@pytest.mark.parametrize("order", [(), *((each,) for each in CardPolicy)])
def test_an_init_container_shares_the_card_of_the_app(node_policy, order):
    host = node(cards=3)
    books = Snapshot.of([host], [running(host, 0, 8000)])
    wants = request(ask(12000, role=Role.INIT), ask(2000), policy=Policy(node_policy, order))
    found = Placer().choose(books, pod(wants=wants), ["n1"])
    assert [used.memory for _, used in footprint(found.allocation)] == [12000]
