import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hami_operator.formats import locks, registrations
from hami_operator.formats.nodes import read_node
from hami_operator.formats.refusals import explain
from hami_operator.model.cards import Card
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.vendors.nvidia import NVIDIA


def registered(text, **annotations):
    metadata = {"name": "n1", "annotations": {NVIDIA.register: text, **annotations}}
    return read_node({"metadata": metadata, "status": {"allocatable": {NVIDIA.count: "1k"}}})


def test_left_out_values_are_zero_and_order_does_not_matter():
    common = {"count": 10, "devmem": 40960, "devcore": 100, "type": "NVIDIA A100"}
    entries = [{"id": "b", "index": 1, "numa": 1, "health": True, **common}, {"id": "a", **common}]
    node = registered(json.dumps(entries))
    assert node == registered(json.dumps(entries[::-1]))
    assert node.cards == (
        Card("a", 0, "NVIDIA A100", 40960, mode="hami-core", healthy=False),
        Card("b", 1, "NVIDIA A100", 40960, mode="hami-core", numa=1),
    )
    assert (node.devices, node.lock_free, node.problem) == (1000, False, None)


def test_the_old_colon_form_is_read():
    node = registered("a,10,32768,100,NVIDIA-Tesla V100,0,true:b,4,100,100,T4,1,false,5,mig:")
    assert [(c.uuid, c.index, c.slots, c.healthy, c.partitioned) for c in node.cards] == [
        ("a", 0, 10, True, False),
        ("b", 5, 4, False, True),
    ]


def test_the_lock_free_claim_needs_every_card():
    cards = [Card("a", 0, "T4", 1, mode="hami-core"), Card("b", 1, "T4", 1, mode="hami-core")]
    entries = json.loads(registrations.encode(cards, agent="1.0"))
    assert registered(json.dumps(entries)).lock_free
    assert registered(json.dumps(entries)).cards == tuple(cards)
    del entries[1]["custominfo"]
    assert not registered(json.dumps(entries)).lock_free


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        "[1]",
        "[{}]",
        "[",
        "junk",
        '[{"id":"a"},{"id":"a"}]',
        '[{"id":"a:b"}]',
        '[{"id":"a","devmem":-1}]',
    ],
)
def test_a_bad_registration_is_the_nodes_problem(text):
    assert registered(text).problem.reason is Reason.BAD_REGISTRATION


@given(st.text(max_size=40) | st.text(alphabet='[]{}",:1aid', max_size=30))
def test_no_registration_or_link_text_raises(text):
    node = registered(text)
    assert node.cards or node.problem
    assert registered('[{"id":"a","health":true}]', **{NVIDIA.links: text}).problem is None


def test_links_count_only_where_both_cards_agree():
    rows = [{"uuid": "a", "score": {"b": 1220, "c": 10}}, {"uuid": "b", "score": {"a": 1220}}]
    assert dict(registrations.decode_links(json.dumps(rows))) == {
        ("a", "b"): 1220,
        ("b", "a"): 1220,
    }


def test_locks():
    assert locks.encode("default", "a", 86400) == "1970-01-02T00:00:00Z,default,a"
    assert locks.decode("1970-01-02T08:00:00+08:00,default,a") == (86400, "default", "a")
    assert locks.decode("1970-01-02T00:00:00Z") == (86400, "", "")
    assert locks.decode("junk,x") == (None, "", "")


@pytest.mark.parametrize("reason", Reason)
def test_every_reason_has_words_and_others_text_stays_text(reason):
    assert explain(Refusal(reason, "{0.x}")).startswith(f"{reason.value}: ")
