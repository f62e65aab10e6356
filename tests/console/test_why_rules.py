"""What `why` makes of names, workloads and findings, without a cluster."""

import subprocess
from datetime import UTC, datetime

import pytest

from hami_operator.admission.mutation import admit
from hami_operator.console.forms import Form, Rewrite
from hami_operator.console.obstacles import Obstacles, obstacles
from hami_operator.console.paragraphs import holder_words, remedy_field
from hami_operator.console.remedies import easing
from hami_operator.console.surveys import Survey, recorded_reason
from hami_operator.console.why import pods
from hami_operator.console.why.evictions import with_evictions
from hami_operator.console.why.explanations import Explanation
from hami_operator.console.why.rollouts import Kin, read_kin
from hami_operator.console.why.subjects import Subject, read_subjects
from hami_operator.console.why.text import render_why
from hami_operator.console.why.workloads import Family, concerns_gpus, standing
from hami_operator.formats import FormatError, names
from hami_operator.formats.pods import read_pod
from hami_operator.model.books import Snapshot
from hami_operator.model.disruptions import Budget
from hami_operator.model.quotas import Quota
from hami_operator.scheduling.planner import Planner
from hami_operator.settings import OperatorSettings
from hami_operator.vendors import DEFAULT, SHIPPED
from hami_operator.vendors.nvidia import NVIDIA
from tests import values
from tests.bodies import pod_body
from tests.console.cases import deployment
from tests.scheduling.world import World, only

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
SETTINGS = OperatorSettings()


@pytest.mark.parametrize(
    ("kind", "spellings"),
    [
        ("Deployment", "deploy deployments Deployment deployment.apps deployments.v1.apps"),
        ("StatefulSet", "sts StatefulSet statefulsets.apps"),
        ("Job", "job jobs JOB job.batch jobs.v1.batch"),
        ("CronJob", "cj cronjob"),
        ("ReplicaSet", "rs replicaset.apps"),
        ("DaemonSet", "ds daemonsets"),
        ("Pod", "po pod Pods pods.v1."),
    ],
)
def test_kinds_are_spelt_as_for_kubectl(kind, spellings):
    for each in spellings.split():
        for words in ([f"{each}/a", f"{each}/b.c"], [each, "a", "b.c"]):
            firsts = [meanings[0] for meanings in read_subjects(words)]
            assert firsts == [Subject(kind, "a"), Subject(kind, "b.c")]


def test_a_namespace_may_be_named_like_a_kind_and_so_may_a_pod():
    assert read_subjects(["team/a"]) == [[Subject("Pod", "a", "team")]]
    assert read_subjects(["jobs/a"]) == [[Subject("Job", "a"), Subject("Pod", "a", "jobs")]]
    assert read_subjects(["job"]) == [[Subject("Pod", "job")]]


@pytest.mark.parametrize("word", ["deploy/", "/a", "a/b/c", "a,b=c", "jobset.x-k8s.io/a"])
def test_what_is_no_name_is_refused(word):
    with pytest.raises(FormatError, match="KIND/NAME"):
        read_subjects([word])


def at(minute):
    return f"2030-01-01T11:{minute:02}:00Z"


def workload(kind, labels=None, annotations=None, **spec):
    metadata = {"name": "w", "namespace": "n", "uid": "w", "creationTimestamp": at(0)}
    template = pod_body(gpu=1, annotations=annotations)
    spec = {"template": template} | spec
    return {"kind": kind, "metadata": metadata | {"labels": labels}, "spec": spec}


def child(uid="p", maker="w", minute=1):
    owner = {"kind": "Job", "uid": maker, "controller": True}
    metadata = {"uid": uid, "creationTimestamp": at(minute), "ownerReferences": [owner]}
    return {"metadata": metadata, "spec": {"nodeName": "n1"}}


def event(reason, minute, uid="w", name="w", message="Error creating: no"):
    subject = {"uid": uid, "name": name}
    body = {"reason": reason, "message": message, "involvedObject": subject}
    return body | {"metadata": {"creationTimestamp": at(0)}, "lastTimestamp": at(minute)}


def stands(body, children=(), events=()):
    return standing(Family(body, [body], list(children)), events, NOW)


def test_a_refusal_counts_only_while_it_is_the_last_word():
    body, refused = workload("StatefulSet", replicas=2), [event("FailedCreate", 5)]
    found = stands(body, [child(minute=1)], refused)
    assert (found.reason, found.message, found.pods.missing) == ("FailedCreate", "no", 1)
    assert stands(body, [child(minute=6)], refused).reason == "PodsMissing"
    assert stands(body, [child("a"), child("b")], refused).reason == "AllPlaced"
    assert stands(body, [], [event("FailedCreate", 5, uid="earlier")]).reason == "PodsMissing"


def test_a_job_lacks_no_pod_for_work_that_is_done():
    job = workload("Job", parallelism=4, completions=5) | {"status": {"succeeded": 4}}
    assert stands(job, [child()]).reason == "AllPlaced"
    job["status"]["conditions"] = [{"type": "Failed", "status": "True", "message": "backoff"}]
    found = stands(job, events=[event("FailedCreate", 5)])
    assert (found.waiting, found.reason, found.message) == (False, "Failed", "backoff")


def test_a_job_in_kueue_s_queue_is_not_told_to_jump_it():
    job = workload("Job", {"kueue.x-k8s.io/queue-name": "team"}, parallelism=1, suspend=True)
    found = stands(job)
    assert "Kueue has not admitted it from queue team" in found.message
    assert not found.obstacles.remedies


def test_an_ordered_stateful_set_cannot_be_a_group():
    group = {names.GROUP_MINIMUM: "2"}
    body = workload("StatefulSet", None, group, replicas=2, podManagementPolicy="OrderedReady")
    assert "podManagementPolicy: Parallel" in stands(body, [child()]).message


def test_only_a_workload_s_own_evictions_are_listed():
    events = [
        event("Preempted", 58, uid, name, "gone")
        for uid, name in (("a", "w-x7k2p"), ("b", "w-two-x7k2p"), ("c", "w-0"))
    ]
    assert stands(workload("Job", parallelism=0), events=events).evictions == [
        "w-x7k2p, 2m ago: gone"
    ]
    assert stands(workload("StatefulSet", replicas=0), events=events).evictions == [
        "w-0, 2m ago: gone"
    ]


def test_a_workload_without_gpus_is_not_ours_to_list():
    assert concerns_gpus(workload("Job"), SHIPPED)
    assert not concerns_gpus(workload("Job", template=pod_body(cpu=1, gpu=0)), SHIPPED)


def test_a_namesake_s_eviction_is_told_apart_from_the_pod_s_own():
    known, events = Explanation("n", "w-0"), [event("Preempted", 58, "old", "w-0", "gone")]
    assert with_evictions(known, child("old"), events, NOW).evicted
    new = with_evictions(known, child("new"), events, NOW)
    assert (new.evicted, new.evictions) == (False, ["an earlier pod of this name, 2m ago: gone"])


def full(*memories, cards=1, **fields):
    running = [values.pod(values.ask(each), **fields) for each in memories]
    return values.place(Snapshot.of([values.node(cards=cards)]), *running), running


def rewrites(body, books):
    pod = read_pod(admit(body, SETTINGS.public).pod, SETTINGS.defaults)
    return obstacles(books, pod, Planner(), SHIPPED, Form(body, SETTINGS.public)).rewrites


def test_a_whole_card_keeps_its_cores_when_only_its_memory_must_shrink():
    books = Snapshot.of([values.node()], quotas=[Quota("default", "team", 5000)])
    limits = {NVIDIA.memory: "5000", NVIDIA.cores: "100"}
    assert rewrites(pod_body(gpu=1), books) == [Rewrite(limits={"main": limits})]


def test_no_share_is_advised_to_a_container_that_may_not_share():
    body, (books, _) = pod_body(gpu=1), full(4000)
    assert rewrites(body, books)
    body["spec"]["containers"][0]["env"] = [{"name": "CUDA_DISABLE_CONTROL", "value": "true"}]
    assert not rewrites(body, books)


def test_a_pod_with_two_budgets_cannot_be_evicted_whatever_they_allow():
    books, _ = full(12000)
    for name in "ab":
        books = books.with_budget(Budget("default", name, (), 5))
    found = easing(books, values.pod(values.ask(8000), priority=1), Planner(), DEFAULT)
    assert [each.commands for each in found.remedies] == [["kubectl -n default delete pdb/b"]]


def explained(books, pod, kin):
    known, survey = Explanation("default", pod.name), Survey(books.with_pod(pod), {}, NOW)
    return pods.explain(known, pod, survey, Planner(), Form(pod_body(mem=1), SETTINGS.public), kin)


def updating(old, new, **spec):
    bodies = [*(child(each.uid, "old") for each in old), child(new.uid, "new")]
    return read_kin(deployment(len(old), bodies, **spec), bodies[-1])


def test_waiting_is_not_advised_for_replicas_that_never_finish():
    (books, running), pod = full(16000), values.pod(values.ask(8000))
    assert explained(books, pod, Kin()).message.endswith("; wait for a pod to finish")
    message = explained(books, pod, Kin(frozenset([running[0].uid]))).message
    assert "its own workload's pods" in message
    assert "wait" not in message


def test_an_update_that_already_may_stop_a_pod_is_not_stuck():
    (books, old), new = full(16000, 16000, cards=2), values.pod(values.ask(16000))
    assert "maxUnavailable: 1" in explained(books, new, updating(old, new)).message
    half = {"strategy": {"rollingUpdate": {"maxUnavailable": "50%"}}}
    assert not explained(books, new, updating(old, new, **half)).obstacles.remedies
    (remedy,) = explained(books, new, updating(old, new, paused=True, **half)).obstacles.remedies
    assert remedy.commands == ["kubectl -n default rollout resume deployment mine"]


def test_an_old_pod_is_not_given_up_to_someone_else_s():
    (books, old), new = full(16000), values.pod(values.ask(16000), created="2")
    found = explained(
        books.with_pod(values.pod(values.ask(9000), created="1")), new, updating(old, new)
    )
    assert "pods that wait ahead of it" in found.message
    assert not found.obstacles.remedies


def test_behind_too_long_a_queue_a_quota_gets_no_figure(monkeypatch):
    queue = [values.pod(values.ask(1000)) for _ in range(4)]
    books = Snapshot.of([values.node()], queue, [Quota("default", "team", 0)])
    (remedy,) = explained(books, queue[-1], Kin()).obstacles.remedies
    assert remedy.advice == "raise ResourceQuota team to 4000Mi of GPU memory"
    monkeypatch.setattr("hami_operator.console.rehearsal.MOST_WORK", 200)
    found = explained(books, queue[-1], Kin())
    assert (found.obstacles.remedies, "raise the quota" in found.message) == ([], True)


def test_the_holders_of_a_quota_are_in_the_way_on_any_node():
    books = Snapshot.of(
        [values.node("a", 2), values.node("b")], [], [Quota("default", "q", cards=2)]
    )
    for name in "ab":
        books = values.place(books, values.pod(values.ask(1000), name=name), on=name)
    found = obstacles(books, values.pod(values.ask(1000, cards=2)), Planner(), SHIPPED)
    assert [each.name for each in found.in_the_way] == ["a", "b"]


def test_an_update_without_surge_may_always_stop_one_pod():
    (books, old), new = full(16000), values.pod(values.ask(16000))
    strategy = {"rollingUpdate": {"maxUnavailable": "25%", "maxSurge": 0}}
    assert not explained(books, new, updating(old, new, strategy=strategy)).obstacles.remedies


def test_nodes_without_gpus_are_never_the_recorded_reason():
    said = "0/3 nodes are available: 1 Insufficient cpu, 2 NodeHasNoGpus: the node has no GPUs."
    assert recorded_reason(said) is None


def test_a_deployment_without_a_replica_set_still_wants_its_pods():
    body = workload("Deployment", replicas=3)
    found = standing(Family(body, [], []), [], NOW)
    assert (found.reason, found.pods.missing) == ("PodsMissing", 3)
    body["spec"]["paused"] = True
    (remedy,) = standing(Family(body, [], []), [], NOW).obstacles.remedies
    assert remedy.commands == ["kubectl -n n rollout resume deployment w"]


@pytest.mark.parametrize("name", ["--all", "it's a 'long' name with  spaces; and $(more) " * 2])
def test_any_name_of_a_budget_stays_one_name_in_the_printed_command(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    books = full(12000)[0].with_budget(Budget("default", name, (), 0))
    (remedy,) = easing(books, values.pod(values.ask(8000), priority=1), Planner(), DEFAULT).remedies
    screen = "\n".join(remedy_field(remedy))
    script = f"""kubectl() {{ printf '%s\\n' "$@"; }}\n{screen[screen.index("kubectl") :]}"""
    words = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    assert words.stdout.splitlines()[2:5] == ["patch", f"pdb/{name}", "--type=merge"]


def test_a_custom_resource_s_template_is_not_taken_to_be_changeable():
    found = Obstacles(rewrites=[Rewrite({names.ASK_MEMORY: "1Gi"})])
    known = Explanation("n", "p", owner="JobSet train", obstacles=found)
    assert "create it again" in " ".join(" ".join(render_why(known, False)).split())


def test_no_budget_is_to_be_relaxed_for_another_pod_that_is_blocked_too():
    world = World()
    for name in ("n1", "n2"):
        world.node(name)
        world.run(name, on=name, started=True, ready=True)
        world.budget(name, 0)
    world.create("ahead", priority=9, hosts=only("n1"))
    (pod,) = world.create("own", priority=5)
    (remedy,) = easing(world.books, pod, Planner(), DEFAULT).remedies
    assert [command.split()[4] for command in remedy.commands] == ["pdb/n2"]


def test_a_pod_that_is_long_overdue_is_named_and_waiting_for_it_is_not_advised():
    world = World()
    world.node("n1")
    (stuck,) = world.run("stuck")
    world.stuck.add(stuck.uid)
    world.terminate(stuck.uid)
    world.settle(60)
    found = explained(world.books, values.pod(values.ask(16000)), Kin())
    assert list(map(holder_words, found.obstacles.in_the_way)) == [
        f"default/{stuck.name} on n1 (16000Mi, 100%, overdue)"
    ]
    assert found.message.endswith("; check the finalizers and the node of the pod that is overdue")


def test_a_member_is_told_of_the_one_that_no_node_admits():
    world = World()
    world.node("n1", 2)
    (good,) = world.create("job", minimum=2)
    (mistyped,) = world.create("job", minimum=2, hosts=only("nl"))
    found = explained(world.books, good, Kin())
    assert (found.reason, found.message) == (
        "GroupMemberBlocked",
        f"its group cannot start without pod {mistyped.name}, whose node selector, affinity or "
        "tolerations suit no node",
    )
    assert explained(world.books, mistyped, Kin()).reason != "GroupMemberBlocked"
    world.create("job", minimum=2)
    assert explained(world.books, good, Kin()).reason != "GroupMemberBlocked"


def test_a_node_without_cards_does_not_count_as_one_that_suits_a_member():
    world = World()
    world.node("n1", 2), world.node("plain", 0, gpuless=True)
    (good,) = world.create("job", minimum=2)
    world.create("job", minimum=2, hosts=only("plain"))
    assert explained(world.books, good, Kin()).reason == "GroupMemberBlocked"
