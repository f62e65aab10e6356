from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hami_operator.formats import FormatError, allocations, claims, names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.model.allocations import Grant, Share, footprint
from hami_operator.model.cards import Usage
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.replacements import Replacement
from hami_operator.model.requests import Container
from hami_operator.model.reservations import Claim
from hami_operator.vendors.nvidia import NVIDIA
from tests.bodies import container, pod_body

GPU = {"gpu": 1, "mem": 1}


def running(text, *containers, init=()):
    annotations = {} if text is None else {NVIDIA.allocated: text}
    body = pod_body("a", *containers, init=init, annotations=annotations, spec={"nodeName": "n1"})
    return read_pod(body, Defaults())


def test_every_ordering_has_one_position_for_each_container():
    orders = (order for size in range(1, 6) for order in product((0, 1), repeat=size) if any(order))
    for order, init in product(orders, ([], [container("i")])):
        members = [container(f"c{i}", **(GPU if uses else {})) for i, uses in enumerate(order)]
        pod = read_pod(pod_body("a", *members, init=init), Defaults())
        given = tuple(
            Grant(ask.container, (Share("G", 100 + ask.container.position, 0),))
            for ask in pod.request.asks
        )
        text = allocations.encode(given, pod.containers)
        slots = [
            f"G,NVIDIA,{100 + i},0:" if uses else ""
            for i, uses in enumerate((0,) * len(init) + order)
        ]
        assert text == ";".join(slots) + ";"
        old_empties = "".join(f"{slot or ',,0,0:'};" for slot in slots)
        no_empties = "".join(f"{slot};" for slot in slots if slot)
        for form in (text, old_empties, no_empties, text + ";;"):
            assert running(form, *members, init=init).allocation == given


@pytest.mark.parametrize(
    ("text", "sidecar", "charge"),
    [
        ("G,NVIDIA,8000,0:;G,NVIDIA,2000,10:;", False, Usage(8000, 10, 1)),
        ("G,NVIDIA,8000,0:;G,NVIDIA,2000,10:;", True, Usage(10000, 10, 2)),
        ("G,NVIDIA,2000,10:;", False, Usage(2000, 10, 1)),  # Before init containers had slots.
        ("G[1-2],NVIDIA,10,0,extra:;G,NVIDIA,5,0:;", False, Usage(10, 0, 1)),
        ("G,NVIDIA,1,0:;G,NVIDIA,2,0:;G,NVIDIA,4,0:;", False, Usage(7, 0, 3)),
        ("G,NVIDIA,0,0:;", False, Usage(0, 0, 1, exclusive=1)),  # 0 MiB is no limit at all.
    ],
)
def test_what_a_running_pod_is_charged(text, sidecar, charge):
    pod = running(text, container(**GPU), init=[container("i", sidecar=sidecar, **GPU)])
    assert footprint(pod.allocation) == (("G", charge),)


@pytest.mark.parametrize(
    "text", [None, "", ";", "junk", "G,NVIDIA,-5,0:;", "G,NVIDIA,5:;", ",,5,0:;"]
)
def test_a_gpu_pod_without_a_readable_allocation_is_a_problem(text):
    assert running(text, container(**GPU)).problem


@given(st.text(alphabet="G,:;[]0123-\n", max_size=30))
def test_any_text_is_read_or_refused(text):
    try:
        slots = allocations.decode_slots(text)
    except FormatError:
        return
    assert allocations.decode_slots(allocations.encode_slots(slots))[:-1] == slots


def test_nothing_on_an_unbound_pod_is_an_allocation():
    annotations = {NVIDIA.allocated: "G,NVIDIA,1,0:;", names.ASSIGNED_NODE: "n1"}
    assert read_pod(pod_body(annotations=annotations, **GPU), Defaults()).allocation == ()


def test_a_stored_claim_is_read_back():
    pod = read_pod(pod_body("a", container("x"), container(**GPU)), Defaults())
    grant = Grant(pod.request.asks[0].container, (Share("G", 1, 0),))
    claim = Claim(Charge.of(pod, "n1", (grant,), Stage.PROMISED), ("u1", "u2"))
    stored = '{"node":"n1","devices":";G,NVIDIA,1,0:;","victims":["u1","u2"]}'
    assert claims.encode(claim) == stored

    def read(text):
        return claims.read_claim({"metadata": {"annotations": {names.CLAIM: text}}}, pod)

    assert read(stored) == claim
    assert [read(text) for text in ("", "[]", '{"node":1}')] == [None] * 3


def test_the_replacements_in_a_claim_are_read_back_also_once_its_pod_is_bound():
    body = pod_body("a", **GPU)
    pod = read_pod(body, Defaults())
    grant = Grant(pod.request.asks[0].container, (Share("G", 1, 0),))
    berth = (Grant(Container("", 0), (Share("H", 2, 3),)),)
    expected = Replacement("u1", "o1", 7, "n2", berth, "team", 9), Replacement("u2", "o2", 7)
    seat = Charge.of(pod, "n1", (grant,), Stage.PROMISED)
    claim = Claim(seat, ("u1", "u2"), fixed=True, replacements=expected)
    stored = (
        '{"node":"n1","devices":"G,NVIDIA,1,0:;","victims":["u1","u2"],"fixed":true,'
        '"replacements":[{"victim":"u1","owner":"o1","since":7,"node":"n2",'
        '"devices":"H,NVIDIA,2,3:;","namespace":"team","priority":9},'
        '{"victim":"u2","owner":"o2","since":7}]}'
    )
    assert claims.encode(claim) == stored
    body["metadata"]["annotations"][names.CLAIM] = stored
    assert claims.read_claim(body, pod) == claim
    body["spec"]["nodeName"] = "n1"
    assert read_pod(body, Defaults()).replacements == expected
    body["metadata"]["annotations"][names.CLAIM] = '{"replacements":[1]}'
    assert read_pod(body, Defaults()).replacements == ()
