from dataclasses import replace

import pytest

from hami_operator.admission.gating import DOUBT_SECONDS, PASS_SECONDS, Door
from hami_operator.admission.mutation import admit
from hami_operator.formats import names
from hami_operator.formats.pods import read_pod
from hami_operator.formats.queues import read_queue
from hami_operator.formats.quotas import read_quotas
from hami_operator.model.books import Snapshot
from hami_operator.settings import OperatorSettings
from tests.bodies import pod_body
from tests.values import ask, node, place, pod

WINDOW = 4
OURS, THEIRS = {"name": names.GATE}, {"name": "example.com/theirs"}


class Site:
    """A door before a kube-scheduler that tries nothing."""

    def __init__(self, nodes=0, free=None, window=WINDOW):
        self.settings = OperatorSettings(window_pods=window)
        self.door, self.now, self.created = Door(self.settings), 0, 0
        self.books = Snapshot.of(node(f"n{number}", 4) for number in range(nodes))
        for name in [] if free is None else list(self.books.nodes)[free:]:
            self.books = place(self.books, pod(ask(cards=4)), on=name)

    def send(self, name="", **options):
        body = pod_body(name, **{"gpu": 1} | options)
        body["metadata"] |= {"namespace": "team", "generateName": "job-"}
        return self.call(body)

    def call(self, original):
        body = admit(original, self.settings.public).pod
        routed = body["spec"].get("schedulerName") != original["spec"].get("schedulerName")
        self.door.receive(body, self.books, self.now, routed)
        return body

    def show(self, body, **changes):
        self.created += 1
        name = body["metadata"]["name"] or f"job-{self.created:05}"
        seen = replace(read_pod(body, self.settings.defaults), uid=name, name=name, **changes)
        self.door.see(seen)
        self.books = self.books.with_pod(seen)

    def burst(self, count, watched=True, refused=False, **options):
        """How many are left without a gate."""
        inside = 0
        for _ in range(count):
            inside += not gates(body := self.send(**options))
            if watched:
                self.show(body, refused=refused)
        return inside


def gates(body):
    return body["spec"].get("schedulingGates", [])


@pytest.mark.parametrize("watched", [True, False])
def test_a_burst_passes_as_far_as_there_is_room(watched):
    assert 740 <= Site(200).burst(1000, watched) <= 800
    assert Site(200, free=1).burst(100, watched) == WINDOW
    assert Site(200).burst(100, watched, spec={"nodeSelector": {"no": "such"}}) == WINDOW
    assert Site(200).burst(100, watched, cpu=100) == WINDOW


def test_a_burst_passes_as_far_as_its_quota_or_its_queue_allows():
    hard = {"limits.nvidia.com/gpumem": str(6 * 16000)}
    quota = {"metadata": {"namespace": "team", "name": "q"}, "spec": {"hard": hard}}
    site = Site(50)
    site.books = site.books.with_quota(*read_quotas(quota, site.settings.defaults))
    assert site.burst(100) == 6
    spec = {"namespaces": ["team"], "cards": [{"limit": 7}]}
    site = Site(50)
    site.books = site.books.with_queue(read_queue({"metadata": {"name": "q"}, "spec": spec}))
    assert site.burst(100) == 7


def test_a_pod_that_fits_passes_a_full_window():
    site = Site(50)
    assert site.burst(20, refused=True, mem=99000) == WINDOW
    assert site.burst(20) == 20


def test_guesses_stop_for_a_while_when_kube_scheduler_keeps_refusing_the_pods():
    site = Site(50)
    assert site.burst(100, refused=True) == 2 * WINDOW
    site.now += DOUBT_SECONDS
    assert site.burst(1) == 1


def test_a_pass_that_the_watch_never_shows_expires():
    site = Site()
    assert site.burst(10, watched=False) == WINDOW
    site.now += PASS_SECONDS
    assert site.burst(10, watched=False) == WINDOW


@pytest.mark.parametrize("named", [True, False])
def test_a_second_call_changes_nothing(named):
    site = Site()
    for number in range(2 * WINDOW):
        body = site.call(site.send(f"pod-{number}" * named))
        assert gates(body) == [OURS] * (number >= WINDOW)


def test_siblings_that_name_our_scheduler_do_not_pass_for_second_calls():
    assert Site().burst(10, watched=False, spec={"schedulerName": names.SCHEDULER}) == WINDOW


def test_only_our_pods_with_cards_are_gated_and_other_gates_stay():
    site = Site()
    site.burst(WINDOW)
    assert gates(site.send(spec={"schedulingGates": [THEIRS]})) == [THEIRS, OURS]
    assert not gates(site.send(gpu=0, spec={"schedulerName": names.SCHEDULER}))
    elsewhere = {"schedulerName": "other", "schedulingGates": [OURS, THEIRS]}
    assert gates(site.send(spec=elsewhere)) == [THEIRS]
    assert Site(window=0).burst(50) == 50
