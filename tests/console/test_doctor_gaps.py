"""`doctor` on settings and quotas that do less than they seem to."""

import pytest

from hami_operator.cluster.api import path
from hami_operator.console.doctor.quotas import judge
from hami_operator.formats import names
from hami_operator.formats.limits import Defaults
from tests.console.test_doctor import about, install_here

MEMORY, CORES, CARDS = (f"limits.nvidia.com/{each}" for each in ("gpumem", "gpucores", "gpu"))


def quota(*keys, namespace="team", amount="100", **spec):
    hard = dict.fromkeys(keys, amount)
    return {"metadata": {"namespace": namespace, "name": "q"}, "spec": {"hard": hard, **spec}}


def warnings(*bodies):
    verdicts = judge(bodies, {"nvidia.com/hostdev"}, Defaults())
    return [f"{message} -> {fix}" for result, message, fix in verdicts if result != "ok"]


@pytest.mark.parametrize(
    ("key", "gap", "missing"),
    [(CORES, "limits cores alone", MEMORY), (MEMORY, "limits memory alone", CORES)],
)
def test_a_quota_on_one_side_of_a_card_is_named_until_either_fix_is_made(key, gap, missing):
    (warning,) = warnings(quota(key))
    assert warning.startswith(f"team/q: it {gap}")
    assert f"-> add {missing} or {CARDS} " in warning
    assert not warnings(quota(key, missing))
    assert not warnings(quota(key, CARDS))


def test_another_quota_closes_a_gap_only_if_it_covers_the_same_pods():
    assert not warnings(quota(CORES), quota(MEMORY))
    assert not warnings(quota(CORES, scopes=["Terminating"]), quota("requests.nvidia.com/gpu"))
    assert warnings(quota(CORES), quota(CARDS, scopes=["Terminating"]))
    assert warnings(quota(CORES), quota(CARDS, namespace="other"))


def test_no_memory_at_all_leaves_no_gap_and_no_cores_at_all_does():
    assert not warnings(quota(MEMORY, amount="0"))
    assert warnings(quota(CORES, amount="0"))


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("limits.nvidia.com/gpumemory", MEMORY),
        ("limits.nvidia.com/gpucore", CORES),
        ("limit.nvidia.com/gpu", CARDS),
        ("requests.nvida.com/gpu", "requests.nvidia.com/gpu"),
        ("limits.nvidia.com/GPU", CARDS),
        ("limits.nvidia.com/gpumem-percentage", MEMORY),
        ("requests.nvidia.com/gpumem-percentage", MEMORY),
        ("limits.nvidia.com/mig-1g.10gb", "requests.nvidia.com/mig-1g.10gb"),
    ],
)
def test_a_key_that_nothing_counts_is_named_with_the_one_to_write(key, advice):
    (warning,) = warnings(quota(key))
    what, fix = warning.split(" -> ")
    assert what.startswith(f"team/q: {key} ")
    assert advice in fix.replace(",", "").split()


def test_keys_that_kubernetes_counts_are_left_alone():
    keys = (
        "cpu",
        "requests.amd.com/gpu",
        "requests.nvidia.com/mig-1g.10gb",
        "requests.nvidia.com/hostdev",
        "count/clusterpolicies.nvidia.com",
        "gpu.nvidia.com.deviceclass.resource.k8s.io/devices",
    )
    assert not warnings(quota(*keys))


async def test_doctor_names_a_quota_s_gap_and_what_the_agent_s_settings_miss(lab, hami):
    await install_here(lab, hami)
    await lab.quota("cores", cores=100)

    async def node(short, unmatched):
        options = {
            "labels": {"pool": lab.namespace},
            "annotations": {names.UNMATCHED_CARDS: unmatched},
        }
        return await lab.node(short, lock_free=True, **options)

    a, b, c = await node("a", "GPU-b,GPU-x"), await node("b", "GPU-x"), await node("c", "8")
    text = f"""
    excluded_cards: [GPU-b, GPU-x]
    nodes:
    - {{name: {a}, split_count: 2}}
    - {{name: {c}, excluded_cards: [0, 8]}}
    - {{name: gpu-70, split_count: 2}}
    - {{selector: pool=typo, split_count: 2}}
    """
    body = {"metadata": {"name": "hami-agent"}, "data": {"agent.yaml": text}}
    await lab.api.post(path("configmaps", lab.namespace), body)
    report = await hami.json("doctor", status=1)
    assert f"{lab.namespace}/cores" in about(report, "quotas")
    assert [each["message"] for each in report["findings"] if each["check"] == "settings"] == [
        "the agent's entry for pool in (typo) matches no GPU node",
        "the agent's entry for gpu-70 matches no GPU node",
        f"the excluded card GPU-x is no card of {a}, {b}",
        f"the excluded card 8 is no card of {c}",
    ]

    broken = {"data": {"agent.yaml": "nodes: [{name: GPU-7}]"}}
    await lab.api.patch(path("configmaps", lab.namespace, "hami-agent"), broken)
    text = about(await hami.json("doctor", status=1), "settings")
    assert text.startswith("failed: agents keep their old settings")
    assert "write gpu-7" in text
