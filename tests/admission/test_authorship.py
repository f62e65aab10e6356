"""Pods as the API server hands them over, after its LimitRanger and other webhooks."""

import json

import pytest

from hami_operator.admission.mutation import admit
from hami_operator.formats import names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_request
from hami_operator.formats.publication import PublicSettings
from hami_operator.handlers.kinds import LimitRanges
from hami_operator.model.books import Snapshot
from hami_operator.scheduling.ledger import Ledger
from tests.bodies import amounts, container, pod_body

SIDES = {"limits": "default", "requests": "defaultRequest"}


def limit_range(*sides, **defaults):
    return {SIDES[side]: amounts(**defaults) for side in sides or SIDES}


def sent(*containers, **options):
    pod = pod_body("a", *containers, **options)
    fields = {}
    for each in pod["spec"]["containers"]:
        given = each.setdefault("resources", {})
        given["requests"] = given.get("limits", {}) | given.get("requests", {})
        listed = {f"f:{side}": {f"f:{name}": {} for name in given[side]} for side in given}
        fields[f"k:{json.dumps({'name': each['name']})}"] = {"f:resources": listed}
    managed = [{"fieldsV1": {"f:spec": {"f:containers": fields}}}]
    pod["metadata"] |= {"namespace": "team", "managedFields": managed}
    return pod


def fill(pod, entry):
    """Each LimitRange that fills something in writes the annotation anew."""
    said = []
    for each in pod["spec"]["containers"]:
        for side, key in SIDES.items():
            given = each.setdefault("resources", {}).setdefault(side, {})
            if missing := {k: v for k, v in entry.get(key, {}).items() if k not in given}:
                given |= missing
                said.append(f"{', '.join(missing)} {side[:-1]} for container {each['name']}")
    if said:
        text = f"LimitRanger plugin set: {'; '.join(said)}"
        pod["metadata"]["annotations"]["kubernetes.io/limit-ranger"] = text


def shares(pod, *ranges, later=lambda _: None):
    """Admission runs, then a later webhook, and then admission again."""
    ledger = Ledger(Snapshot())
    for at, entry in enumerate(ranges):
        body = {"metadata": {"namespace": "team", "name": str(at)}, "spec": {"limits": [entry]}}
        LimitRanges(Defaults()).see(ledger, body, True)
    for change in (later, lambda _: None):
        for entry in ranges:
            fill(pod, entry)
        pod = admit(pod, PublicSettings(), ledger.books).pod
        change(pod)
    assert admit(pod, PublicSettings(), ledger.books).pod == pod
    for each in pod["spec"]["containers"]:
        assert each["resources"]["limits"] == each["resources"]["requests"]
    return {a.container.name: (a.cards, a.memory) for a in read_request(pod, Defaults()).asks}


def setting(*sides, **limits):
    def change(pod):
        for side in sides or SIDES:
            pod["spec"]["containers"][0]["resources"][side] |= amounts(**limits)

    return change


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("defaults", [{"mem": 2000}, {"gpu": 1, "mem": 2000}])
def test_another_limit_range_does_not_turn_defaults_into_a_request(order, defaults):
    def inject(pod):
        pod["spec"]["containers"].insert(0, container("proxy"))

    ranges = [limit_range(**defaults), limit_range(cpu=1)][::order]
    assert shares(sent(), *ranges, later=inject) == {}
    annotated = sent(container(), container("other"), annotations={names.ASK_MEMORY: "4Gi"})
    assert shares(annotated, *ranges, later=inject) == {"main": (1, 4096)}
    assert shares(sent(), *ranges, later=setting(gpu=1)) == {"main": (1, 2000)}


@pytest.mark.parametrize("defaults", [{"gpu": 1}, {"mem": 2000}])
def test_a_default_for_requests_alone_is_no_request_either(defaults):
    assert shares(sent(), limit_range("requests", **defaults)) == {}


def test_what_the_author_wrote_under_requests_is_a_request():
    main = container() | {"resources": {"requests": amounts(gpu=1)}}
    assert shares(sent(main), limit_range(gpu=1)) == {"main": (1, 0)}


@pytest.mark.parametrize("defaults", [{"gpu": 0}, {"gpu": 1}, {"cores": 10}])
def test_a_later_webhook_need_only_write_the_limit(defaults):
    later = setting("limits", gpu=1)
    assert shares(sent(), limit_range(**defaults), later=later) == {"main": (1, 0)}


def test_defaults_for_both_forms_of_memory_are_settled_in_one_pass():
    def check(pod):
        assert pod["spec"]["containers"][0]["resources"]["limits"] == stored

    stored, defaults = amounts(gpu=1, mem=2048, pct=0), limit_range(mem="2Gi", pct=50)
    assert shares(sent(gpu=1), defaults, later=check) == {"main": (1, 2048)}
