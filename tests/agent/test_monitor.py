"""The lister, the feedback rounds and the scrape, over files on disk."""

import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from hami_operator.agent.drivers import Gpu
from hami_operator.agent.health import Condition, Inventory
from hami_operator.agent.lister import Lister
from hami_operator.agent.metrics import Scrape
from hami_operator.agent.monitor import Monitor
from hami_operator.agent.processes import by_container
from hami_operator.agent.tenants import read_tenants
from hami_operator.vendors.nvidia import NVIDIA, PRIORITY_ENV
from tests.agent import values
from tests.agent.hosts import put
from tests.agent.values import (
    MIB,
    A,
    B,
    bound_pod,
    container,
    poke,
    put_region,
    recorded,
    region_bytes,
    series,
    signals_in,
    tenant,
)

NOW = 1_800_000_000
USED = "hami_vgpu_memory_used_bytes"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "containers").mkdir()
    return tmp_path / "containers"


def scrape(listing, *gpus):
    inventory = Inventory({gpu.uuid: Condition(gpu) for gpu in gpus})
    return Scrape("n1", inventory, listing, {}, NOW).text().decode()


def tenants(*bodies):
    return {body["metadata"]["uid"]: read_tenants(body) for body in bodies}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([(1, 2)], [(0, 1)]),
        ([(1, 2), (1, 2)], [(1, 1), (1, 1)]),
        ([(1, 2), (1, 0)], [(0, 1), (0, 0)]),
        ([(0, 2), (1, 2)], [(0, 1), (1, -1)]),
        ([(0, 1), (1, -1)], [(0, 0), (0, 0)]),
        ([(1, 2**31 - 1), (1, -77)], [(0, 1), (0, 0)]),
    ],
)
def test_priority_and_recent_kernel_give_switch_and_recent_kernel(root, before, after):
    files = [put_region(root, n, region_bytes(recent=each[1])) for n, each in enumerate(before)]
    pods = {str(n): tenant(f"p{n}", priority=each[0]) for n, each in enumerate(before)}
    Monitor(Lister(root), 5).round(pods, NOW)
    assert [signals_in(file) for file in files] == after


def test_feedback_does_not_latch_off(root):
    """With its switch at 0, libvgpu leaves `recent_kernel` alone and only stamps the time."""
    files = [put_region(root, uid, region_bytes(switch=0, recent=0)) for uid in ("a", "b")]
    monitor, equals = Monitor(Lister(root), 5), {"a": tenant("a"), "b": tenant("b")}
    for file in files:
        poke(file, values.LAST_KERNEL, NOW - 3, "<Q")
    monitor.round(equals, NOW)
    assert [signals_in(file) for file in files] == [(1, 0), (1, 0)]
    ranked = equals | {"a": tenant("a", priority=0)}
    monitor.round(ranked, NOW)
    assert [signals_in(file) for file in files] == [(0, 0), (1, -1)]
    monitor.round(ranked, NOW + 5)
    assert [signals_in(file) for file in files] == [(0, 0), (0, 0)]


def test_cards_and_priority_come_from_the_pod_and_not_from_the_region(root):
    liar, victim, apart = (put_region(root, uid) for uid in ("liar", "victim", "apart"))
    poke(liar, values.PRIORITY, -5)
    pods = tenants(
        bound_pod("liar", container(env=[{"name": PRIORITY_ENV, "value": "2"}])),
        bound_pod("victim", container(limits={NVIDIA.priority: "0"})),
        bound_pod("apart", container(cards=(B,))),
    )
    Monitor(Lister(root), 5).round(pods, NOW)
    assert [signals_in(file) for file in (liar, victim, apart)] == [(1, -1), (0, 1), (0, 1)]


def test_stopping_lifts_blocks_for_good(root):
    put_region(root, "high", region_bytes(last_kernel=NOW))
    low = put_region(root, "low")
    monitor, pods = Monitor(Lister(root), 5), {"high": tenant("h", priority=0), "low": tenant("l")}
    monitor.round(pods, NOW)
    assert signals_in(low) == (1, -1)
    monitor.stop()
    monitor.round(pods, NOW)
    assert signals_in(low) == (1, 0)


def test_a_block_left_by_a_crash_goes_before_the_pods_are_known(root):
    file = put_region(root, "low", region_bytes(recent=-1))
    Monitor(Lister(root), 5).round({}, NOW)
    assert signals_in(file) == (1, 0)


def test_odd_files_cost_no_other_container_its_series(root):
    put_region(root, "good")
    put_region(root, "zero", bytes(len(recorded())))
    put_region(root, "cut", recorded()[:100_000])
    put_region(root, "other", recorded()[:804_681])
    put_region(root, "crowded", name="f00.cache")
    for name in ("0.cache", "1.cache", "libvgpu.so", "notes"):
        put_region(root, "crowded", b"", name=name)
    put_region(root, "done")
    (root / "unused_main").mkdir()
    (root / "stray").touch()
    live = ("good", "zero", "cut", "other", "crowded", "unused")
    pods = tenants(*map(bound_pod, live), bound_pod("done", phase="Succeeded"))
    text = scrape(Lister(root).refresh(pods))
    assert series(text, USED, "pod") == {"good": 2012 * MIB, "crowded": 2012 * MIB}
    skipped = series(text, "hami_agent_regions_skipped", "reason")
    assert skipped == {"uninitialized": 1, "unknown_layout": 2, "not_a_file": 0, "unreadable": 0}


def test_a_directory_goes_only_when_its_pod_is_surely_gone(root):
    looping, gone = put_region(root, "looping"), put_region(root, "gone")
    os.utime(looping.parent, (0, 0))
    kept = root.parent / "kept"
    kept.mkdir()
    (kept / "file").touch()
    (gone.parent / "link").symlink_to(kept)
    lister = Lister(root)
    for now, known in ((0, {"looping"}), (299, None), (400, {"looping"}), (699, {"looping"})):
        lister.sweep(known, now, 300)
        assert gone.exists()
    lister.sweep({"looping"}, 700, 300)
    assert list(root.iterdir()) == [looping.parent]
    assert (kept / "file").exists()


def test_only_regular_files_of_the_containers_own_are_touched(root):
    outside = put_region(root.parent, "outside")
    places = [root / f"{uid}_main" / "region.cache" for uid in "abcd"]
    for place in places:
        place.parent.mkdir()
    places[0].symlink_to(outside)
    places[1].hardlink_to(outside)
    os.mkfifo(places[2])
    places[3].mkdir()
    (root / "e_main").symlink_to(outside.parent)
    lister = Lister(root)
    Monitor(lister, 5).round({uid: tenant(uid) for uid in "abcde"}, NOW)
    assert lister.listing == ((), ("not_a_file",) * 4)
    assert outside.read_bytes() == region_bytes()


def test_a_file_replaced_since_the_listing_is_not_written(root):
    file, lister = put_region(root, "a"), Lister(root)
    [entry] = lister.refresh({}).entries
    put_region(root, "a", name="new").replace(file)
    lister.signal(entry, entry.region.signals._replace(recent_kernel=-1))
    assert file.read_bytes() == region_bytes()


def test_running_containers_of_every_kind_have_series(root):
    kinds = {"done": "init", "init": "init", "side": "sidecar", "app": "app", "crashed": "app"}
    states = {"done": "terminated", "crashed": "waiting"}
    statuses = [{"name": name, "state": {states.get(name, "running"): {}}} for name in kinds]
    pod = bound_pod(
        "p",
        *(container(name, role=role) for name, role in kinds.items()),
        initContainerStatuses=statuses[:3],
        containerStatuses=statuses[3:],
    )
    for name in kinds:
        put_region(root, "p", container=name)
    text = scrape(Lister(root).refresh(tenants(pod)))
    assert series(text, USED, "container").keys() == {"init", "side", "app"}


def test_series_have_hamis_names_labels_and_values(root):
    put_region(root, "a", region_bytes(last_kernel=NOW - 9))
    put_region(root, "earlier-namesake", region_bytes(last_kernel=NOW - 99))
    gpu = Gpu(A, 3, "NVIDIA A10", 16000 * MIB, 3000 * MIB, 200 * MIB, 40, 20)
    pods = {"a": tenant("web"), "earlier-namesake": tenant("web")}
    text = scrape(Lister(root).refresh(pods), gpu)
    labels = ("zone", "namespace", "pod", "container", "vdevice_index", "device_uuid")
    for name, value in {
        USED: 2012 * MIB,
        "hami_container_device_memory_bytes": 2012 * MIB,
        "hami_vgpu_memory_limit_bytes": 3000 * MIB,
        "hami_vgpu_memory_context_bytes": 512 * MIB,
        "hami_vgpu_memory_module_bytes": 0,
        "hami_vgpu_memory_buffer_bytes": 1500 * MIB,
        "hami_container_device_utilization_ratio": 21,
        "hami_container_last_kernel_elapsed_seconds": 9,
    }.items():
        assert series(text, name, *labels)["vGPU", "default", "web", "main", "0", A] == value
    for name, value in {
        "hami_host_gpu_memory_used_bytes": 3200 * MIB,
        "hami_host_gpu_memory_unaccounted_bytes": 988 * MIB,
        "hami_host_gpu_utilization_ratio": 40,
        "hami_host_gpu_memory_controller_utilization_ratio": 20,
    }.items():
        found = series(text, name, "device_index", "device_uuid", "device_type")
        assert found == {("3", A, "NVIDIA-NVIDIA A10"): value}


def test_a_region_cannot_invent_cards_or_explain_more_than_its_share(root):
    put_region(root, "a", region_bytes(cards=(A, B, 'x"} 1\n')))
    gpus = [Gpu(uuid, n, "A10", used=3000 * MIB) for n, uuid in enumerate((A, B))]
    text = scrape(Lister(root).refresh({"a": tenant("a", (A,), memory=1000)}), *gpus)
    assert series(text, USED, "device_uuid").keys() == {A, B}
    assert series(text, "hami_container_device_unallocated", "device_uuid") == {B: 1}
    unaccounted = series(text, "hami_host_gpu_memory_unaccounted_bytes", "device_uuid")
    assert unaccounted == {A: 2000 * MIB, B: 3000 * MIB}


def churn(root, uids, contents, rounds):
    """Returns every file that it made, still open, to be searched for stray writes."""
    chance, made = random.Random(1), []
    for step in range(300):
        uid, kind = chance.choice(uids), chance.randrange(2)
        file = root / f"{uid}_main" / "region.cache"
        action = chance.choice(("create", "create", "replace", "truncate", "unlink", "remove"))
        with suppress(FileNotFoundError):
            if action == "create":
                file.unlink(missing_ok=True)
            if action in ("create", "replace"):
                new = put_region(root, uid, contents[kind], name=action + ".cache")
                made.append((kind, new.open("rb")))
                new.replace(file)
            elif action == "truncate":
                os.truncate(file, chance.choice((0, 12, 4000, 1197897, values.SWITCH + 2)))
            elif action == "unlink":
                file.unlink()
            else:
                shutil.rmtree(file.parent)
        if step % 4 == 0:
            assert rounds.acquire(timeout=30)
    return made


def test_regions_may_change_under_rounds_and_scrapes(root, monkeypatch):
    pods = {str(n): tenant(f"p{n}", priority=n % 3) for n in range(8)}
    contents = [bytes(region_bytes(last_kernel=NOW)), recorded("v1.1-shifted-two-gpus")]
    signals = [values.SWITCH, values.SWITCH + 32]
    descriptors, lister, done = len(list(Path("/proc/self/fd").iterdir())), Lister(root), []
    monitor, writes, pwrite = Monitor(lister, 5), [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *call: writes.append(call[1:]) or pwrite(*call))
    rounds = threading.Semaphore(0)

    def feed():
        while not done:
            monitor.round(pods, NOW)
            rounds.release()

    def scrapes():
        seen = set()
        while not done:
            seen |= set(series(scrape(lister.listing), USED, "pod", "device_uuid").values())
            time.sleep(0)
        return seen

    with ThreadPoolExecutor() as pool:
        feeding, scraping = pool.submit(feed), pool.submit(scrapes)
        try:
            made = churn(root, list(pods), contents, rounds)
        finally:
            done.append(True)
        feeding.result()
        assert scraping.result() >= {2012 * MIB, 2256 * MIB}

    assert {(len(data), at) for data, at in writes} <= {(4, s + n) for s in signals for n in (0, 4)}
    assert len(writes) > 20
    for kind, stream in made:
        with stream:
            found, original = bytearray(stream.read()), contents[kind]
        if len(found) == len(original):
            found[signals[kind] : signals[kind] + 8] = original[signals[kind] : signals[kind] + 8]
            assert found == original
    assert len(list(Path("/proc/self/fd").iterdir())) == descriptors


def test_processes_are_found_by_their_pid_in_their_own_container(root, tmp_path):
    """The open kernel module gives libvgpu that PID for the host's too."""
    ids = {"alive": "a" * 64, "killed": "b" * 64, "unseen": "c" * 64}
    for uid in ids:
        file = put_region(root, uid)
        for slot, pid in enumerate((7, 8)):
            for field in (0, 4):
                poke(file, values.SLOTS + slot * values.SLOT_SIZE + field, pid)
    for pid, inner, uid in ((901, 7, "alive"), (902, 8, "alive"), (7, 1, "killed")):
        put(tmp_path, f"proc/{pid}/cgroup", f"0::/../../pod1.slice/crio-{ids[uid]}.scope\n")
        put(tmp_path, f"proc/{pid}/status", f"Name:\tx\nNSpid:\t{pid}\t{inner}\nNSpgid:\t8\n")
    put(tmp_path, "proc/8/cgroup", "0::/init.scope\n")
    status = {"name": "main", "state": {"running": {}}}
    pods = [
        bound_pod(uid, containerStatuses=[status | {"containerID": f"cri-o://{runtime_id}"}])
        for uid, runtime_id in ids.items()
    ]
    lister = Lister(root, lambda: by_container(tmp_path / "proc"))
    used = series(scrape(lister.refresh(tenants(*pods))), USED, "pod")
    assert used == {"alive": 2012 * MIB, "killed": 0, "unseen": 2012 * MIB}


@pytest.mark.parametrize(
    ("folders", "file"),
    [
        ({"proxy": "a", "a": "b"}, "random.cache"),
        ({"a": "a", "b": "b"}, "random.cache"),
        ({"a": "a", "b": "b"}, "region.cache"),
    ],
    ids=["served by HAMi 2.10", "served by an earlier HAMi", "served by the agent"],
)
def test_a_region_is_its_users_whatever_hami_named_the_folder(root, folders, file):
    plain = container("proxy", memory=0, role="init")
    pod = bound_pod("p", plain, container("a"), container("b", cards=(B,)))
    annotations = pod["metadata"]["annotations"]
    annotations[NVIDIA.allocated] = annotations[NVIDIA.allocated].lstrip(";")
    files = {
        owner: put_region(root, "p", container=folder, name=file)
        for folder, owner in folders.items()
    }
    put_region(root, "rival")
    lister = Lister(root)
    Monitor(lister, 5).round(tenants(pod, bound_pod("rival")), NOW)
    owners = {entry.directory: entry.tenant.container for entry in lister.listing.entries}
    assert owners == {f"p_{folder}": each for folder, each in folders.items()} | {
        "rival_main": "main"
    }
    assert [signals_in(files[owner])[0] for owner in "ab"] == [1, 0]
