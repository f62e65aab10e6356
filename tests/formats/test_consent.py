import pytest

from hami_operator.formats import names, remaking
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
    pod = read_pod(body, Defaults())
    assert (pod.daemon, pod.static) == (daemon, kind == "Node")


def test_what_is_stored_of_an_owner_names_nobody_and_tells_a_stateful_sets_pods_apart():
    def owner(name, kind, namespace="secret"):
        body = pod_body(name)
        reference = {"kind": kind, "uid": "u", "controller": True}
        body["metadata"] |= {"ownerReferences": [reference], "namespace": namespace}
        return read_pod(body, Defaults()).owner

    assert owner("a", "ReplicaSet") == owner("b", "ReplicaSet") != owner("a", "ReplicaSet", "other")
    assert owner("db-0", "StatefulSet") != owner("db-1", "StatefulSet")
    assert not any(word in owner("db-0", "StatefulSet") for word in ("secret", "db-0"))


@pytest.mark.parametrize(
    ("hard", "used", "words"),
    [
        ({"pods": "2", "secrets": "0"}, {"pods": "2", "secrets": "5"}, ""),
        ({"pods": "1"}, {"pods": "2"}, "ResourceQuota q is exceeded in pods"),
        ({"cpu": "1"}, {"cpu": "1500m"}, "ResourceQuota q is exceeded in cpu"),
        ({"requests.cpu": "9"}, {}, ""),
        ({"limits.memory": "9Gi"}, {}, "ResourceQuota q admits only pods that give limits.memory"),
    ],
)
def test_a_quota_may_refuse_the_replacement_of_a_pod_that_runs(hard, used, words):
    body = pod_body(gpu=1)
    body["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "1"}
    quota = {"metadata": {"name": "q"}, "status": {"hard": hard, "used": used}}
    assert remaking.by_quotas(body, [quota]) == words


@pytest.mark.parametrize(
    ("spec", "status", "words"),
    [
        ({}, {}, ""),
        ({}, {"updateRevision": "new"}, "template has changed"),
        ({"replicas": 2}, {}, "not all of them are ready"),
        ({"replicas": 2, "podManagementPolicy": "Parallel"}, {}, ""),
    ],
)
def test_a_stateful_set_may_not_make_the_same_pod_again(spec, status, words):
    body = pod_body(labels={"controller-revision-hash": "old"})
    status = {"updateRevision": "old", "readyReplicas": 1} | status
    said = remaking.by_stateful_set(body, {"metadata": {}, "spec": spec, "status": status})
    assert words in said
    assert bool(said) == bool(words)


@pytest.mark.parametrize(("year", "refuses"), [("2020", False), ("2022", True)])
def test_a_limit_range_that_came_later_may_change_the_replacement(year, refuses):
    body, later = (
        {"metadata": {"name": "l", "creationTimestamp": each}} for each in ("2021", year)
    )
    assert bool(remaking.by_limit_ranges(body, [later])) == refuses
