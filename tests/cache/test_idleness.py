"""Consent and the nodes' reports, in the books."""

import random
from dataclasses import replace

import pytest
from immutables import Map

from hami_operator.model.books import Snapshot
from hami_operator.model.idleness import NEVER, SILENT, Consent, Report
from hami_operator.scheduling.ledger import Changes, Ledger
from tests.values import ask, node, place, pod


def running(consent):
    books = place(Snapshot.of([node("n1"), node("n2")]), pod(ask(1000), consent=consent), on="n1")
    (tenant,) = books.pods.values()
    return Ledger(books), tenant


@pytest.mark.parametrize(
    ("own", "after", "movable"),
    [(SILENT, 600, True), (Consent(60), 60, True), (Consent(NEVER, False), None, False)],
)
def test_a_pods_own_word_beats_its_namespaces(own, after, movable):
    books, tenant = Snapshot().with_consent("default", Consent(600, True)), pod(consent=own)
    assert (books.idle_after(tenant), books.movable(tenant)) == (after, movable)


def test_only_the_report_that_makes_an_idler_stirs_its_node():
    ledger, tenant = running(Consent(600))
    stirred = []
    for seconds in (480, 540, 600, 660):
        ledger.changes = Changes()
        ledger.see_report("n1", Report(100, Map({tenant.uid: seconds})))
        stirred.append(ledger.changes.stirred if ledger.changes else None)
    assert stirred == [None, None, {"n1"}, None]


def test_a_report_ends_and_so_does_a_plan_that_counted_on_it():
    ledger, tenant = running(Consent(600))
    ledger.see_report("n1", Report(100, Map({tenant.uid: 700})))
    ledger.books = ledger.books.with_departures([ledger.books.charges[tenant.uid]], "party")
    ledger.age(99)
    assert (ledger.books.idle_for(tenant), ledger.changes.parties) == (700, set())
    ledger.age(100)
    assert (ledger.books.idle_for(tenant), ledger.changes.parties) == (None, {"party"})
    assert not ledger.books.idlers


def test_a_node_cannot_speak_for_anothers_pod():
    ledger, tenant = running(Consent(600))
    ledger.see_report("n2", Report(100, Map({tenant.uid: 700})))
    assert ledger.books.idle_for(tenant) is None
    assert not ledger.books.idlers


@pytest.mark.parametrize("seed", range(10))
def test_the_index_of_idlers_is_right_after_any_events(seed):
    draw, names = random.Random(seed), ["n1", "n2"]
    books = Snapshot.of(map(node, names))
    for name in names * 3:
        books = place(books, pod(ask(1000), namespace=draw.choice("ab")), on=name)
    ledger, tenants = Ledger(books), sorted(books.pods.values(), key=lambda each: each.version)
    for _ in range(200):
        consent, tenant = Consent(draw.choice([None, 60, 600, NEVER])), draw.choice(tenants)
        before, ledger.changes = ledger.books, Changes()
        match draw.randrange(7):
            case 0:
                ledger.lose_pod(tenant.uid)
            case 1 | 2:
                ledger.see_pod(replace(tenant, consent=consent), listed=True)
            case 3:
                ledger.see_consent(tenant.namespace, consent)
            case 4:
                ledger.age(draw.randrange(100))
            case _:
                idle = {each.uid: draw.choice([100, 700]) for each in draw.sample(tenants, 4)}
                ledger.see_report(tenant.node, Report(draw.randrange(100), Map(idle)))
        books = ledger.books
        idlers = {(each.node, each.uid) for each in books.pods.values() if books.is_idler(each)}
        assert {(name, uid) for name, here in books.idlers.items() for uid in here} == idlers
        new = {name for name, uid in idlers if uid not in before.idlers.get(name, ())}
        assert new <= ledger.changes.stirred
