"""Under manifests/kueue, Kueue charges what a pod gets, or the job is refused."""

import itertools
import random
from collections import Counter

import pytest
import yaml

from hami_operator.formats.limits import Defaults, containers, resources
from hami_operator.formats.pods import read_request
from hami_operator.formats.quantities import MIB, quantity
from hami_operator.model.requests import Role
from hami_operator.sandbox.installation import MANIFESTS
from tests.bodies import amounts, container, pod_body
from tests.cluster.kueue import GATED, job, limit_range, refusal, refused, submit, template
from tests.lab import open_lab

FOLDER = MANIFESTS / "kueue"
RULES = yaml.safe_load((FOLDER / "resources.yaml").read_text())["resources"]["transformations"]
CARDS, MEMORY, CORES = "nvidia.com/gpu", "hami.io/total-gpu-memory", "hami.io/total-gpu-cores"
CARD_MIB = 81920
VALUES = {
    "gpu": (None, 0, 1, 2),
    "mem": (None, 0, 3000, "16Gi"),
    "pct": (None, 50),
    "cores": (None, 0, 30, 150),
}
LIMITS = [
    {key: value for key, value in zip(VALUES, values, strict=True) if value is not None}
    for values in itertools.product(*VALUES.values())
]


@pytest.fixture(scope="module", autouse=True)
async def bound(sandbox):
    await sandbox.plane.kubectl("apply", "-k", FOLDER)
    async with open_lab(sandbox) as lab:
        await refused(lab, job(template(gpu=1, pct=50)))
    yield
    await sandbox.plane.kubectl("delete", "-k", FOLDER)


def charged(spec):
    """Kueue's arithmetic: it totals a pod's requests, and then transforms each."""
    asked, peaks = {}, []
    for each, body in containers(spec):
        values = {name: quantity(value) for name, value in resources(body).items()}
        values = {name: value + asked.get(name, 0) for name, value in values.items()}
        if each.role is Role.INIT:
            peaks.append(values)
        else:
            asked |= values
    for name, value in (item for peak in peaks for item in peak.items()):
        asked[name] = max(value, asked.get(name, 0))
    total, rules = Counter(), {rule["input"]: rule for rule in RULES}
    for name, value in asked.items():
        rule = rules.get(name, {"outputs": {name: 1}})
        for output, factor in rule.get("outputs", {}).items():
            total[output] += value * asked.get(rule.get("multiplyBy"), 1) * quantity(factor)
    return {name: value for name, value in total.items() if value}


def given(pod):
    """What the operator gives a stored pod on cards of the largest size."""
    staying, peak = Counter(), Counter()
    for ask in read_request(pod, Defaults()).asks:
        memory = ask.memory or CARD_MIB * ask.percent // 100
        each = {CARDS: int(not ask.memory), MEMORY: memory * MIB, CORES: ask.cores}
        if not ask.memory:
            each[CORES] = 100  # With all of the memory, nobody else can use the cores.
        taken = Counter({name: value * ask.cards for name, value in each.items()})
        if ask.container.role is Role.INIT:
            peak |= taken
        else:
            staying += taken
    return dict(staying | peak)


def random_templates(count):
    """Several containers, mostly with limits that would pass alone."""
    dice = random.Random(1)
    usual = [{}, {"gpu": 0}, {"gpu": 1}, {"gpu": 2}, {"gpu": 1, "mem": 3000, "cores": 30}]
    usual += [{"gpu": 2, "mem": 1000}, {"gpu": 0, "mem": 0}, {"gpu": 0, "mem": 500}]
    for _ in range(count):
        first, second = (dice.choice(usual if dice.random() < 0.9 else LIMITS) for _ in "12")
        place = dice.choice(("app", "init", "sidecar"))
        other = container("other", sidecar=place == "sidecar", **second)
        apps, init = ([other], []) if place == "app" else ([], [other])
        yield template(container(**first), *apps, init=init)


async def test_whatever_passes_is_charged_just_what_it_gets(lab):
    passed = 0
    for pod in (*(template(**limits) for limits in LIMITS), *random_templates(80)):
        if not await refusal(lab, job(pod)):
            body = pod_body() | {"spec": pod["spec"]}
            assert charged(pod["spec"]) == given(await submit(lab, body, dryRun="All")), pod
            passed += 1
    assert passed > 60


@pytest.mark.parametrize(
    ("limits", "charge"),
    [
        ({"gpu": 16}, {CARDS: 16, MEMORY: 16 * 80 * 2**30, CORES: 1600}),
        ({"gpu": 2, "mem": 16384, "cores": 30}, {MEMORY: 32 * 2**30, CORES: 60}),
        ({"gpu": 1, "mem": 1024, "priority": 1}, {MEMORY: 2**30}),
    ],
)
async def test_whole_cards_and_shares_draw_on_one_quota(lab, limits, charge):
    assert not await refusal(lab, job(template(**limits)))
    assert charged(template(**limits)["spec"]) == charge
    _, queue, _ = yaml.safe_load_all((FOLDER / "queue.yaml").read_text())
    assert charge.keys() <= set(queue["spec"]["resourceGroups"][0]["coveredResources"])


@pytest.mark.parametrize(
    ("pod", "words"),
    [
        (template(gpu=1, mem="16Gi"), "write nvidia.com/gpumem: 16384"),
        (template(gpu=1, pct=50), "ask for MiB instead"),
        (template(gpu=1, mem=0), "remove that for whole cards"),
        (template(gpu=1, cores=30), "add nvidia.com/gpumem in MiB"),
        (template(gpu=1, mem=1, cores=150), "write nvidia.com/gpucores: 100"),
        (template(*(container(name, gpu=1, mem=1000) for name in "ab")), "on one container"),
    ],
)
async def test_what_would_be_miscounted_is_refused_with_the_remedy(lab, pod, words):
    assert words in await refusal(lab, job(pod))
    assert not await refusal(lab, job(pod, labels={}))


async def test_a_gated_pod_is_judged_and_charged_as_admission_leaves_it(lab):
    for options in ({"annotations": {"hami.io/gpu-memory": "16Gi"}}, {"mem": "16Gi"}):
        pod = await submit(lab, pod_body(spec=GATED, **options), dryRun="All")
        assert charged(pod["spec"]) == {MEMORY: 16 * 2**30}
    pod = await submit(lab, pod_body(spec=GATED, annotations={"hami.io/gpu": "2"}), dryRun="All")
    assert charged(pod["spec"]) == {CARDS: 2, MEMORY: 160 * 2**30, CORES: 200}
    half = {"hami.io/gpu-memory": "50%"}
    assert "percentage" in await refusal(lab, pod_body(spec=GATED, annotations=half))
    assert not await refusal(lab, pod_body(annotations=half))


async def test_the_defaults_of_a_limit_range_count_for_every_container(lab):
    await limit_range(lab, mem=4000)
    beside = template(container(gpu=1), container("proxy"))
    assert "LimitRange defaults" in await refused(lab, job(beside))
    assert "as 0 if it needs no card" in await refusal(lab, job(template()))
    assert not await refusal(lab, job(template(gpu=1)))
    for body, stated in zip(
        beside["spec"]["containers"], (amounts(gpu=1, mem=8000), amounts(gpu=0, mem=0)), strict=True
    ):
        body["resources"] = {"limits": stated, "requests": stated}
    assert not await refusal(lab, job(beside))
