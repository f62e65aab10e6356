import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hami_operator.agent import hooks
from hami_operator.agent.matching import AmbiguousError, RefusedError, granted, identify
from hami_operator.agent.settings import AgentSettings, Sharing
from hami_operator.agent.slots import preferred
from hami_operator.formats import allocations, names
from hami_operator.model.allocations import Share
from hami_operator.model.cards import Card
from hami_operator.vendors.nvidia import NVIDIA
from tests.agent.hosts import put
from tests.agent.values import A, B, bound_pod, container

CARDS = (Card(A, 0, "NVIDIA A10", 16000), Card(B, 1, "NVIDIA A10", 16000))


def listed(**pods):
    return {("default", name): set(containers) for name, containers in pods.items()}


def serve(bodies, admitted, served=(), count=1, cards=CARDS):
    waiting = identify(bodies, admitted, set(served), count)
    return granted(waiting, bodies, admitted, "n1", cards)


def sized(name, memory, **status):
    return bound_pod(name, container(memory=memory), **status)


def test_a_stalled_pod_and_a_later_one_each_get_their_own():
    bodies = [sized("b", 3000), sized("a", 1000)]
    assert serve(bodies, listed(a=[]))[0].memory == 1000
    assert serve(bodies, listed(a=["main"], b=[]))[0].memory == 3000


def test_a_repeated_call_for_a_running_pod_does_not_take_the_new_pods_share():
    bodies = [sized("a", 12000, phase="Running"), sized("b", 1000)]
    assert serve(bodies, listed(a=[]), served={("a", "main")})[0].memory == 12000
    assert serve(bodies, listed(a=["main"], b=[]))[0].memory == 1000
    with pytest.raises(AmbiguousError, match=r"pod default/a or .* pod default/b"):
        serve(bodies, listed(a=[], b=[]))


def test_rejected_pods_neither_wait_nor_fill_the_card():
    """Kubelets before 1.34 go on listing them."""
    rejected = sized("a", 12000, phase="Failed", reason="UnexpectedAdmissionError")
    assert serve([rejected, sized("b", 12000)], listed(a=[], b=[]))[0].memory == 12000


members = st.tuples(st.sampled_from(["init", "sidecar", "app"]), st.integers(0, 2))


@given(st.lists(st.lists(members, min_size=1, max_size=5), max_size=5), st.randoms())
def test_every_container_gets_its_own_share_in_any_order_of_admission(shapes, chance):
    sizes, bodies = iter(range(1, 100)), []
    for n, shape in enumerate(shapes):
        ordered = sorted(shape, key=lambda member: member[0] == "app")
        containers = (
            container(f"c{k}", next(sizes) * bool(count), (A, B)[:count], role)
            for k, (role, count) in enumerate(ordered)
        )
        bodies.append(bound_pod(f"p{n}", *containers))
    cards = [card._replace(slots=100) for card in CARDS]
    admitted, served = {}, set()
    for body in chance.sample(bodies, len(bodies)):
        name, spec = body["metadata"]["name"], body["spec"]
        with_devices = admitted["default", name] = set()
        for each in (*spec["initContainers"], *spec["containers"]):
            if limits := each.get("resources", {}).get("limits"):
                count = int(limits[NVIDIA.count])
                shares = serve(bodies, admitted, served, count, cards)
                assert [share.memory for share in shares] == [int(limits[NVIDIA.memory])] * count
                served.add((name, each["name"]))
                if each in spec["containers"] or "restartPolicy" in each:
                    with_devices.add(each["name"])


def annotated(changes):
    body = sized("a", 1000)
    annotations = body["metadata"]["annotations"] | changes
    body["metadata"]["annotations"] = {key: text for key, text in annotations.items() if text}
    return body


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (annotated({NVIDIA.allocated: None}), "bypassed our scheduler"),
        (annotated({names.ASSIGNED_NODE: "n2"}), "bypassed our scheduler"),
        (annotated({NVIDIA.allocated: "nonsense"}), "is not <UUID>"),
        (annotated({NVIDIA.allocated: f"{A},NVIDIA,0,0:;"}), "does not give it memory"),
        (annotated({NVIDIA.allocated: f"{A},NVIDIA,1,0:{B},NVIDIA,1,0:;"}), "on 1 cards"),
        (annotated({NVIDIA.allocated: "GPU-x,NVIDIA,1,0:;"}), "GPU-x, which is no longer on offer"),
        (sized("a", 6001), "with 16001 of 16000 MiB"),
        (bound_pod("a", container(cores=51)), "with 101 of 100 cores"),
        (sized("unlisted", 1000), "deleted meanwhile, or is a static pod"),
    ],
)
def test_refusals_name_their_cause(body, message):
    running, pending = bound_pod("r", container(memory=10000, cores=50)), sized("later", 16000)
    with pytest.raises(RefusedError, match=message):
        serve([running, body, pending], listed(r=["main"], a=[]))


def test_a_pod_that_the_kubelet_has_not_reached_takes_no_room():
    assert serve([sized("a", 16000), sized("later", 16000)], listed(a=[]))[0].memory == 16000


@pytest.mark.parametrize("order", [1, -1])
def test_limits_are_numbered_as_cuda_numbers_the_cards(order):
    cards = [CARDS[1]._replace(index=2), CARDS[0]._replace(index=10)]
    body = bound_pod("a", container(cards=(A, B)))
    allocated = [Share(B, 3000, 30), Share(A, 5000, 30)][::order]
    body["metadata"]["annotations"][NVIDIA.allocated] = allocations.encode_slots([allocated])
    shares = serve([body], listed(a=[]), count=2, cards=cards)
    plain = {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_DEVICE_MEMORY_LIMIT_0": "3000m",
        "CUDA_DEVICE_MEMORY_LIMIT_1": "5000m",
        "CUDA_DEVICE_SM_LIMIT": "30",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/usr/local/vgpu/region.cache",
    }
    assert hooks.environment(shares, Sharing()) == plain
    tuned = Sharing(memory_scaling=1.5, library_log_level=0, disable_core_limit=True)
    assert hooks.environment(shares, tuned) == plain | {
        "CUDA_OVERSUBSCRIBE": "true",
        "LIBCUDA_LOG_LEVEL": "0",
        "GPU_CORE_UTILIZATION_POLICY": "disable",
    }


def test_the_mounts_are_hamis_and_need_the_library(tmp_path):
    settings = AgentSettings(node_name="n1", hook_dir=tmp_path, lock_dir=tmp_path / "locks")

    def mounts(**fields):
        waiting = identify([bound_pod("a", container(**fields))], listed(a=[]), set(), 1)
        return hooks.prepare_mounts(waiting, settings)

    with pytest.raises(RefusedError, match="would run without limits"):
        mounts()
    (tmp_path / "libvgpu.so.v1").touch()
    (tmp_path / "libvgpu.so").symlink_to("libvgpu.so.v1")
    expected = [
        ("/usr/local/vgpu", f"{tmp_path}/containers/a_main", False),
        ("/usr/local/vgpu/libvgpu.so", f"{tmp_path}/libvgpu.so.v1", True),
        ("/tmp/vgpulock", f"{tmp_path}/locks", False),
        ("/etc/ld.so.preload", f"{tmp_path}/ld.so.preload", True),
    ]
    assert mounts() == expected
    assert (tmp_path / "ld.so.preload").read_text() == "/usr/local/vgpu/libvgpu.so\n"
    assert (tmp_path / "containers/a_main").stat().st_mode & 0o777 == 0o777
    assert mounts(env=[{"name": "CUDA_DISABLE_CONTROL", "value": "true"}]) == expected[:3]


def test_under_selinux_every_mount_gets_the_label_of_containers_files(tmp_path, monkeypatch):
    host, labels = tmp_path / "host", {}
    put(host, "etc/selinux/config", "# SELINUXTYPE=mls\nSELINUXTYPE=targeted\n")
    contexts = 'ro_file="u:r:container_ro_file_t:s0"\nfile = "u:r:container_file_t:s0"\n'
    put(host, "etc/selinux/targeted/contexts/lxc_contexts", contexts)
    put(tmp_path, "libvgpu.so")
    monkeypatch.setattr(os, "setxattr", lambda file, *label: labels.update({file: label}))
    settings = AgentSettings(
        node_name="n1", hook_dir=tmp_path, lock_dir=tmp_path / "locks", host_root=host
    )
    waiting = identify([bound_pod("a")], listed(a=[]), set(), 1)
    hooks.prepare_mounts(waiting, settings)
    assert labels == {}
    put(host, "sys/fs/selinux/enforce", "1")
    mounts = hooks.prepare_mounts(waiting, settings)
    label = ("security.selinux", b"u:r:container_file_t:s0")
    assert labels == {mount.host_path: label for mount in mounts}


@pytest.mark.parametrize(
    ("cards", "available", "required", "expected"),
    [
        ("b", "a-0 b-10 b-2", "", "b-2"),
        ("b a", "a-0 a-1 b-1", "", "b-1 a-0"),
        ("a b", "a-0 a-1 b-1", "a-1", "a-1 b-1"),
        ("a b", "a-0 b-0 c-0", "c-0", "c-0 a-0"),
        ("b", "a-0", "", ""),
    ],
)
def test_the_kubelet_is_steered_to_devices_of_the_real_cards(cards, available, required, expected):
    assert preferred(cards.split(), available.split(), required.split()) == expected.split()
