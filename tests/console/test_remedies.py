"""Each remedy that `why` prints gets the pod admitted and placed, on random small clusters."""

import os
from collections import Counter

import pytest

from hami_operator.console import forms, remedies
from hami_operator.console.why import pods
from hami_operator.formats import FormatError
from tests.console.cases import Case

SEEDS = (301, 600, *range(int(os.environ.get("REMEDY_SEEDS", "100"))))
"""These have every kind of advice, and catch every planted fault."""


def waiting(seed, queues=False):
    try:
        case = Case(seed, queues)
    except FormatError as error:
        assert "ResourceQuota" in str(error) or "say which is meant" in str(error)
        return None
    waits = case.own[0] in case.world.books.waiting and not case.world.books.reservations
    return case if waits and not case.is_placed else None


def advice(paragraphs):
    for label, text in paragraphs:
        if label == "Would fit":
            yield from ((Case.rewrite, each) for each in text.split(" or "))
        elif label in ("Remedy", "Or"):
            yield Case.follow, text


def try_remedies(seeds, queues=False):
    """Returns all the advice that was followed."""
    followed = []
    for seed in seeds:
        if not (case := waiting(seed, queues)):
            continue
        printed = case.why()
        steps, by_label = list(advice(printed)), dict(printed)
        # Room that others leave goes to whoever is first.
        if "In the way" in by_label and not case.has_rivals:
            steps.append((Case.end, by_label["In the way"]))
        for number, (act, text) in enumerate(steps):
            act(fresh := Case(seed, queues) if number else case, text)
            assert fresh.is_placed, f"seed {seed}: {text}"
            followed.append(f"{act.__name__}: {text}" + " for a group" * (case.members > 1))
        for words, label in (("ask for less", "Would fit"), ("wait for a pod", "In the way")):
            assert words not in by_label["Cause"] or label in by_label, f"seed {seed}: {printed}"
    return followed


def test_every_printed_remedy_gets_the_pod_admitted_and_placed():
    followed = try_remedies(SEEDS)
    kinds = (
        *("in the annotations", "in the limits", "annotations, and", "container second"),
        *("no nvidia.com/gpumem-percentage", "minAvailable", "AlwaysAllow", "raise ResourceQuota"),
        *("maxUnavailable: 1", "maxUnavailable: 2", "end: ", "for a group"),
    )
    seen = Counter(kind for kind in kinds for text in followed if kind in text)
    assert min(seen[kind] for kind in kinds) >= 1, seen


def test_so_does_every_remedy_on_a_cluster_with_queues():
    followed = try_remedies((119, *SEEDS), queues=True)
    kinds = ("limit: ", "guaranteed: ", "GpuQueue top", "again without", "minAvailable", "end: ")
    seen = Counter(kind for kind in kinds for text in followed if kind in text)
    assert min(seen[kind] for kind in kinds) >= 1, seen


def test_a_member_s_remedies_get_the_pod_past_its_quota():
    followed = 0
    for seed in SEEDS:
        if not (case := waiting(seed)) or case.has_rivals:
            continue
        for act, text in advice(case.why(as_member=True)):
            if "part of a card" in text:
                continue  # It has no figure.
            act(fresh := Case(seed), text)
            waiter = fresh.world.books.waiting.get(fresh.own[0])
            after = dict(fresh.why()) if waiter else {}
            assert fresh.is_placed or "Quota" not in after, f"seed {seed}: {text}"
            assert fresh.is_placed or "Quota" in dict(case.why()), f"seed {seed}: {text}"
            followed += 1
    assert followed >= 8


def tight(real):
    return lambda *given: (real(*given)[0], [{"minAvailable": 99}])


def in_mebibytes(real):
    return lambda form, ask, amount: real(form, ask._replace(memory=ask.memory * form.step), amount)


FAULTS = {
    "limits are not seen": (forms.Form, "written", lambda _: lambda *_: set()),
    "memory_factor is forgotten": (forms.Form, "_limit", in_mebibytes),
    "the budget stays tight": (remedies, "_relaxed", tight),
    "nobody else waits for quota": (remedies, "rivals", lambda _: lambda *_: []),
    "nobody else waits for an old pod's room": (pods, "rivals", lambda _: lambda *_: []),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(monkeypatch, fault):
    owner, name, plant = FAULTS[fault]
    monkeypatch.setattr(owner, name, plant(getattr(owner, name)))
    with pytest.raises((AssertionError, FormatError), match=r"seed \d|disagrees|server refuses"):
        try_remedies(SEEDS)
