"""The plugin against the real cluster. What it predicts is then made to happen."""

import json

import yaml

from hami_operator import __version__
from hami_operator.cluster.api import path
from hami_operator.formats import names, publication
from hami_operator.vendors.nvidia import NVIDIA
from tests.lab import allocated, eventually


async def quota(lab, memory):
    body = {
        "metadata": {"name": "team"},
        "spec": {"hard": {"limits.nvidia.com/gpumem": str(memory)}},
    }
    await lab.api.post(path("resourcequotas", lab.namespace), body)
    await lab.shows("hami_operator_quota_limit", memory * 2**20, namespace=lab.namespace)

    async def counted():  # Until then, the API server admits no pod.
        return (await lab.api.get(path("resourcequotas", lab.namespace, "team")))["status"]

    await eventually(counted)


async def urgent(lab):
    body = {"metadata": {"name": lab.namespace}, "value": 1000}
    await lab.api.post(path("priorityclasses", group="scheduling.k8s.io/v1"), body)
    return {"priorityClassName": lab.namespace}


async def grant(lab, user, role, namespace=""):
    kind = "rolebinding" if namespace else "clusterrolebinding"
    kubectl = lab.sandbox.plane.kubectl
    scope = ["-n", namespace or "default"]
    await kubectl("create", kind, user, f"--clusterrole={role}", f"--user={user}", *scope)


def member(minimum):
    return {"labels": {names.GROUP_LABEL: "g"}, "annotations": {names.GROUP_MINIMUM: str(minimum)}}


def keys(pods):
    return [pod["name"] for pod in pods]


async def test_status_shows_cards_pods_quota_and_queue(lab, hami):
    cards = lab.cards(count=3)
    node = await lab.node(cards=[*cards[:2], cards[2]._replace(healthy=False)])
    await quota(lab, 90000)
    await lab.run("small", mem=6000, cores=30, annotations={NVIDIA.use_uuids: "n1-0"})
    await lab.create("huge", mem=17000)
    await lab.waits("huge", "CardTooSmall")

    report = await hami.json("status", node)
    assert report["totals"] == {
        "nodes": 1,
        "cards": 3,
        "whole_cards_free": 1,
        "memory_mib": 48000,
        "memory_allocated_mib": 6000,
        "cores": 300,
        "cores_allocated": 30,
    }
    shown = report["nodes"][0]["cards"]
    assert [(c["state"], c["offer_memory_mib"], keys(c["pods"])) for c in shown] == [
        ("ready", 10000, ["small"]),
        ("ready", 16000, []),
        ("unhealthy", 0, []),
    ]
    assert [(q["memory_allocated_mib"], q["memory_mib"]) for q in report["quotas"]] == [
        (6000, 90000)
    ]
    assert [(pod["name"], pod["reason"]) for pod in report["queue"]] == [("huge", "CardTooSmall")]
    as_yaml = yaml.safe_load((await hami("status", node, "-oyaml")).stdout)
    assert as_yaml["nodes"] == report["nodes"]

    await lab.run("whole", gpu=1)
    text = await hami.text("status", "-l", f"lab={lab.namespace}")
    assert "3 cards on 1 node, 0 wholly free" in text
    assert "10000Mi with 70% of the cores" in text
    assert f"6000Mi 30% {lab.namespace}/small" in text
    await lab.run("largest", mem=10000, cores=70)
    assert "no GPU node 'absent'" in await hami.text("status", "absent", status=2)


async def test_another_namespace_is_not_listed_but_is_counted(lab, hami):
    node = await lab.node()
    await lab.run("mine", mem=6000)
    hami.flags = (hami.flags[0], "-n", "kube-public")
    card = (await hami.json("status", node))["nodes"][0]["cards"][0]
    assert (card["memory_allocated_mib"], card["pods"]) == (6000, [])
    assert keys((await hami.json("status", node, "-A"))["nodes"][0]["cards"][0]["pods"]) == ["mine"]


async def test_why_names_what_would_fit_and_who_is_in_the_way(lab, hami):
    await lab.node()
    await lab.node("t4", lab.cards("t4", model="Tesla T4"))
    await lab.node("ill", lab.cards("ill", healthy=False))
    await lab.node("kept", spec={"taints": [{"key": "team", "effect": "NoSchedule"}]})
    a10 = {NVIDIA.use_models: "A10"}
    await lab.run("large", mem=9000, annotations=a10)
    await lab.run("small", mem=2000, annotations=a10)
    await lab.create("late", mem=8000, annotations=a10)
    await lab.waits("late", "CardInsufficientMemory")

    report = await hami.json("why", "pod/late")
    assert report["reason"] == "CardInsufficientMemory"
    assert report["obstacles"]["smaller"] == [{"cards": None, "memory_mib": 5000, "cores": None}]
    assert keys(report["obstacles"]["in_the_way"]) == ["large"]
    text = await hami.text("why")
    assert f"{lab.node_name('t4')} card 0: nvidia.com/use-gputype rules out Tesla T4" in text
    assert f"{lab.node_name('ill')} card 0: unhealthy" in text
    assert f"{lab.node_name('kept')}: the pod does not tolerate the taint team" in text
    assert 'Would fit: nvidia.com/gpumem: "5000" in the limits of container main' in text

    await lab.run("advised", mem=5000, annotations=a10)
    await lab.delete("large")
    await lab.running("late")
    assert f"Placed on: {lab.node_name()} card 0 (8000Mi)" in await hami.text("why", "late")
    assert "there is no pod large" in await hami.text("why", "large", status=2)


async def test_why_gives_the_quota_s_figures(lab, hami):
    await lab.node()
    await quota(lab, 8192)
    await lab.run("first", annotations={names.ASK_MEMORY: "30%"})
    await lab.create("second", annotations={names.ASK_MEMORY: "30%"})
    await lab.waits("second", "ResourceQuotaNotFit")
    text = await hami.text("why", "second")
    assert "Quota: team has 3392Mi of 8Gi of GPU memory left" in text
    assert 'hami.io/gpu-memory: "3392Mi"' in text
    assert "nvidia.com/" not in text, "admission wrote its limits"


async def test_why_passes_on_a_cause_that_is_not_gpus(lab, hami):
    await lab.node(cpu="2")
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}
    await lab.create("volume", mem=1000, spec={"volumes": [volume]})
    await lab.create("cpu", mem=1000, cpu=3)
    await lab.create("gated", mem=1000, spec={"schedulingGates": [{"name": "example.com/queue"}]})
    await lab.unattended("stray", gpu=1)
    await lab.waits("volume", "not found")
    await lab.waits("cpu", "Insufficient cpu")
    reports = {each["name"]: each for each in (await hami.json("why"))["items"]}
    assert 'persistentvolumeclaim "absent" not found' in reports["volume"]["message"]
    assert "Insufficient cpu" in reports["cpu"]["message"]
    assert "example.com/queue" in reports["gated"]["message"]
    assert reports["stray"]["reason"] == "WrongScheduler"
    assert "less than 3 CPU is free" in await hami.text("why", "cpu")


async def test_fit_and_why_name_the_pod_that_is_then_evicted(lab, hami):
    # Without a kubelet, an evicted pod stays terminating.
    await lab.node(served=False, lock_free=True)
    for name, memory in (("large", 9000), ("small", 4000)):
        await lab.create(name, mem=memory)
        await lab.bound(name)
    body = lab.body("urgent", mem=6000, spec=await urgent(lab))

    report = await hami.json("fit", "-f-", stdin=json.dumps(body), status=3)
    assert keys(report["workloads"][0]["evicts"]) == ["small"]
    assert len(await lab.pods()) == 2

    await lab.api.post(path("pods", lab.namespace), body)
    await lab.until("small", lambda pod: pod["metadata"].get("deletionTimestamp"), "evicted")
    text = await hami.text("why", "urgent")
    assert "waits: WaitingForVictims" in text
    assert f"Evicts: {lab.namespace}/small on {lab.node_name()} (4000Mi, leaving)" in text


async def test_fit_and_why_count_a_group_s_missing_members(lab, hami):
    await lab.node(cards=3)
    await lab.create("first", gpu=1, **member(3))
    await lab.waits("first", "GroupIncomplete")
    assert "g needs 3 pods: 0 placed, 1 waiting, 2 missing" in await hami.text("why", "first")

    more = json.dumps(lab.body("more", gpu=1, **member(3)))
    report = (await hami.json("fit", "-f-", stdin=more, status=1))["workloads"][0]
    assert (report["reason"], report["group"]["missing"]) == ("GroupIncomplete", 1)
    assert "fits: 2 of 2 pods" in await hami.text("fit", "-f-", "--replicas=2", stdin=more)

    await lab.delete("first")
    four = json.dumps(lab.body("four", gpu=1, **member(4)))
    report = (await hami.json("fit", "-f-", "--replicas=4", stdin=four, status=1))["workloads"][0]
    assert (report["reason"], report["spots"]) == ("GroupDoesNotFit", [])


async def test_fit_predicts_how_many_copies_run_and_where(lab, hami):
    await lab.node("n1", 2)
    await lab.node("n2", 2, cpu="1")
    asks = {"cpu": 1, "annotations": {names.ASK_MEMORY: "6000", names.NODE_POLICY: "binpack"}}
    pod = json.dumps(lab.body("one", **asks))
    answer = (await hami.json("fit", "-f-", stdin=pod))["workloads"][0]
    assert answer["spare"] == 4
    assert allocated(await lab.run("one", **asks)).startswith(
        answer["spots"][0]["cards"][0]["uuid"]
    )
    text = await hami.text("fit", "-f-", "--replicas=6", stdin=pod, status=1)
    assert "does not fit: 4 of 6 pods" in text
    assert "Unchecked:" in text
    await lab.workload("Deployment", "many", 6, **asks)
    await lab.count("many", running=4, waiting=2)


async def test_fit_names_what_it_left_out(lab, hami):
    await lab.node()
    body = lab.body("pod", gpu=1)
    body["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    documents = yaml.safe_dump_all([{"kind": "Service", "metadata": {"name": "web"}}, body])
    report = await hami.json("fit", "-f-", stdin=documents, status=1)  # It lacks its claim.
    assert report["skipped"] == ["Service web"]
    assert report["not_considered"][0] == "its volumes"


async def test_fit_counts_a_resource_that_no_node_has(lab, hami):
    await lab.node()
    body = lab.body("pod", gpu=1)
    body["spec"]["containers"][0]["resources"]["limits"]["example.com/fabric"] = "1"
    said = await hami.text("fit", "-f-", stdin=json.dumps(body), status=1)
    assert "too little example.com/fabric is free" in said


async def test_fit_refuses_what_admission_would(lab, hami):
    body = json.dumps(lab.body("typo", annotations={"hami.io/gpu-memroy": "8Gi"}))
    assert "did you mean hami.io/gpu-memory?" in await hami.text("fit", "-f-", stdin=body, status=1)


async def test_the_leader_s_settings_are_used(lab, hami, monkeypatch):
    await lab.node()
    where = path("configmaps", "hami-system", publication.CONFIG_MAP)
    data = (await lab.api.get(where))["data"]
    assert data["version"] == __version__
    # Another namespace stands for an operator with other settings.
    settings = json.dumps(json.loads(data["settings"]) | {"memory_factor": 1024})
    copy = {"metadata": {"name": publication.CONFIG_MAP}, "data": data | {"settings": settings}}
    await lab.api.post(path("configmaps", lab.namespace), copy)
    monkeypatch.setenv("HAMI_MEMORY_FACTOR", "7")
    pod = json.dumps(lab.body("pod", mem=4))
    assert "Asks for: 4Mi" in await hami.text("fit", "-f-", stdin=pod)
    elsewhere = f"--operator-namespace={lab.namespace}"
    assert "Asks for: 4Gi" in await hami.text("fit", "-f-", elsewhere, stdin=pod)


async def test_rights_to_one_namespace(lab, hami):
    await lab.node()
    await lab.create("huge", mem=17000)
    await lab.create("first", gpu=1, **member(3))
    await lab.waits("huge", "CardTooSmall")
    await lab.waits("first", "GroupIncomplete")
    tenant, viewer = f"{lab.namespace}-tenant", f"{lab.namespace}-viewer"
    await grant(lab, tenant, "edit", lab.namespace)
    await grant(lab, viewer, "hami-viewer")

    text = await hami.text("why", f"--as={tenant}")
    assert "even an empty card lacks 17000 MiB" in text
    assert "2 missing" in text
    assert "you need permission to list nodes, list pods in all namespaces" in text
    assert "Warning" not in text, "everyone may read the published settings"
    pod = json.dumps(lab.body("pod", mem=1000))
    result = await hami("status", "-A", f"--as={tenant}", status=2)
    assert "list pods in all namespaces" in result.stderr
    assert not result.stdout
    for words in (["status", "-A"], ["fit", "-f-"]):
        await hami(*words, f"--as={viewer}", stdin=pod)
    assert not (await hami.json("why", "huge", f"--as={viewer}"))["missing_permissions"]
    findings = (await hami.json("doctor", f"--as={tenant}", status=2))["findings"]
    assert any("you need permission to list nodes" in each["message"] for each in findings)
