import pytest

from hami_operator.formats import names
from hami_operator.formats.consent import read_consent
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.model.idleness import NEVER, Consent
from tests.bodies import pod_body


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30m", 1800),
        (" 30 Minutes\n", 1800),
        ("1h30m", 5400),
        ("1h 30min", 5400),
        ("1.5h", 5400),
        ("2d", 172800),
        ("Never", NEVER),
        ("false", NEVER),
    ],
)
def test_a_time_is_read_as_people_type_it(text, seconds):
    assert read_consent({names.IDLE_AFTER: text}) == Consent(seconds)


@pytest.mark.parametrize(
    "text", ["30", "", "0m", "-5m", "500ms", "1h30", "1,5h", "true", "3 months", "9" * 400 + "s"]
)
def test_a_bad_time_means_never_and_says_why(text):
    consent = read_consent({names.IDLE_AFTER: text, names.MOVABLE: "True"})
    assert consent[:2] == (NEVER, True)
    assert consent.mistake.startswith("hami.io/idle-after is ")


def test_a_bad_truth_means_no_and_says_why():
    consent = read_consent({names.IDLE_AFTER: "1m", names.MOVABLE: "ture"})
    assert consent[:2] == (60, False)
    assert "did you mean true" in consent.mistake


@pytest.mark.parametrize(
    ("kind", "controls", "remade"),
    [
        ("ReplicaSet", True, True),
        ("StatefulSet", True, True),
        ("ReplicaSet", False, False),
        ("Job", True, False),
        ("DaemonSet", True, False),
        ("Node", True, False),
        ("Workflow", True, False),
    ],
)
def test_only_some_controllers_are_sure_to_make_a_pod_again(kind, controls, remade):
    body = pod_body(gpu=1)
    body["metadata"]["ownerReferences"] = [{"kind": kind, "uid": "u", "controller": controls}]
    pod = read_pod(body, Defaults())
    assert (pod.remade, bool(pod.owner)) == (remade, controls)


@pytest.mark.parametrize(("kind", "daemon"), [("DaemonSet", True), ("Node", True), ("Job", False)])
def test_a_new_node_would_have_static_pods_too(kind, daemon):
    body = pod_body()
    body["metadata"]["ownerReferences"] = [{"kind": kind, "uid": "u", "controller": True}]
    assert read_pod(body, Defaults()).daemon == daemon
