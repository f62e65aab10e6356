"""Each way of delivering cards, as a container finds it once podman and runc have acted on it.

No device can be made here, so harmless ones stand in for NVIDIA's, and are told apart by number.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from hami_operator.agent import hooks, instances
from hami_operator.agent.deeds import Deed, Owner
from hami_operator.agent.delivery import Runtime, arrange
from hami_operator.agent.drivers import Partition
from hami_operator.agent.host import Host
from hami_operator.agent.matching import Waiting
from hami_operator.agent.partitioner import Held
from hami_operator.agent.settings import AgentSettings
from hami_operator.model.allocations import Share
from tests.agent import hosts
from tests.agent.hosts import CONTAINERIZED, GPUS, NODES, put
from tests.agent.values import A, B, bound_pod

ROOT, WORK = Path("/"), Path("/run/runtimes")
TOOLKIT = Path("/usr/local/nvidia")
STAND_INS = dict(zip(NODES, ("/dev/null", "/dev/null", "/dev/zero", "/dev/full"), strict=True))
OWN = {"/dev/nvidiactl 3", "/dev/nvidia-uvm 3", "/dev/nvidia1 7"}
"""Card A's nodes, with their minor numbers."""
PODMAN = (
    f"podman --root={WORK}/store --runroot={WORK}/run --tmpdir={WORK}/tmp --storage-driver=vfs "
    f"--runtime={WORK}/crun --cgroup-manager=cgroupfs --events-backend=none "
    "run --rm --network=host --cgroups=disabled --ulimit=host"
).split()
RUNC_AS_CRUN = """#!/bin/sh
for word; do
    shift
    case $word in --cgroup-manager|disabled) ;; *) set -- "$@" "$word" ;; esac
done
exec runc "$@"
"""
"""Cgroups are read-only here. podman does without them only under crun, which hybrid ones stop."""


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def bind(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).mkdir(exist_ok=True) if Path(source).is_dir() else Path(target).touch()
    run("mount", "--rbind", source, target)


def compile_library(file, name, source, *libraries):
    put(WORK, "library.c", source)
    run(
        "gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", file, WORK / "library.c", *libraries
    )


@pytest.fixture(autouse=True)
def node(directory):
    """A /dev with the stand-ins, in place of the namespace's own, and a container's root."""
    devices = WORK / "dev"
    for name in ("null", "zero", "full", "random", "urandom", "tty", "pts"):
        bind(f"/dev/{name}", devices / name)
    for path, stand_in in STAND_INS.items():
        bind(stand_in, devices / Path(path).name)
    (devices / "shm").mkdir()
    run("mount", "--rbind", devices, "/dev")
    run("mount", "--make-rprivate", "/dev")
    shutil.copy(shutil.which("busybox"), put(WORK, "rootfs/bin/sh"))
    put(WORK, "hook/libvgpu.so")
    put(WORK, "crun", RUNC_AS_CRUN).chmod(0o755)
    yield
    run("umount", "--lazy", "/dev")
    for line in reversed(Path("/proc/self/mounts").read_text().splitlines()):
        if (place := line.split()[1]).startswith((f"{WORK}/", "/run/nvidia/")):
            run("umount", "--lazy", place)
    for folder in (WORK, TOOLKIT, "/run/nvidia", "/run/cdi"):
        if os.path.lexists(folder):
            shutil.rmtree(folder)


def driver_container():
    """Returns the host's path of libcuda."""
    library = hosts.driver(ROOT, CONTAINERIZED)
    for path, stand_in in STAND_INS.items():
        bind(stand_in, CONTAINERIZED + path)
    return library


def inside(script, nvidias=False, cards=(A,), own=(), **settings):
    """What the script prints. `own` are the pod's variables, which come after the plugin's."""
    settings = AgentSettings(
        node_name="n1", hook_dir=WORK / "hook", lock_dir=WORK / "locks", **settings
    )
    delivery = arrange(settings, GPUS, Runtime("containerd://2.1.4", nvidias))
    pod = bound_pod("a")
    waiting = Waiting(pod, pod["spec"]["containers"][0], len(cards))
    answer = hooks.response(waiting, [Share(card, 1000, 0) for card in cards], settings, delivery)
    return started(answer, script, own)


def started(answer, script, own=()):
    flags = [
        *(f"--env={each.key}={each.value}" for each in answer.envs),
        *(f"--env={each}" for each in own),
        *(
            f"--volume={each.host_path}:{each.container_path}:{'ro' if each.read_only else 'rw'}"
            for each in answer.mounts
        ),
        *(
            f"--device={each.host_path}:{each.container_path}:{each.permissions}"
            for each in answer.devices
        ),
        *(f"--device={each.name}" for each in answer.cdi_devices),
    ]
    return set(
        run(*PODMAN, *flags, "--rootfs", WORK / "rootfs", "/bin/sh", "-c", script).splitlines()
    )


LOOK = 'stat -c "%n %T" /dev/nvidia*; echo "$NVIDIA_VISIBLE_DEVICES $CUDA_DEVICE_MEMORY_LIMIT_0"'
LIBRARY = f"{LOOK}; cat /usr/lib64/libcuda.so.1"


def test_under_the_gpu_operator_our_spec_brings_the_driver_and_only_the_given_cards():
    hosts.gpu_operator(ROOT)
    for path, stand_in in STAND_INS.items():
        bind(stand_in, CONTAINERIZED + path)
    expected = OWN | {"void 1000m", "driver"}
    assert inside(LIBRARY) == expected
    assert inside(LIBRARY, own=["NVIDIA_VISIBLE_DEVICES=all"]) == expected
    assert inside(LIBRARY, cards=(A, B)) == expected | {"/dev/nvidia0 5"}


def test_the_toolkits_own_spec_serves_where_nvidias_runtime_is_not_the_default():
    cards = {A: ["/dev/nvidia1"], B: ["/dev/nvidia0"]}
    spec = hosts.spec("nvidia.com/gpu", cards, driver_container(), "", NODES[:2])
    put(ROOT, "/run/cdi/nvidia.yaml", spec)
    assert inside(LIBRARY) == OWN | {"void 1000m", "driver"}


def test_a_mig_instance_comes_by_its_own_spec_with_its_card_and_capabilities(monkeypatch):
    hosts.gpu_operator(ROOT)
    for path, stand_in in STAND_INS.items():
        bind(stand_in, CONTAINERIZED + path)
    told = {"/proc/devices": "1 nvidia-caps"}
    minors = "gpu1/gi2/access 8\ngpu1/gi2/ci0/access 9"
    monkeypatch.setattr(Host, "text", lambda host, path: told.get(path, minors))
    for minor, stand_in in ((8, "/dev/random"), (9, "/dev/urandom")):
        for folder in (WORK / "hook", "/dev"):
            bind(stand_in, f"{folder}/nvidia-caps/nvidia-cap{minor}")
    settings = AgentSettings(node_name="n1", hook_dir=WORK / "hook")
    delivery = arrange(settings, GPUS, Runtime("containerd://2.1.4", False))
    deed = Deed(Owner("0a1b", "team", "a"), A, 19, 1, 1)
    given = [Held(deed, Partition(2, 19, 1, 1, (0,), "MIG-a"), "1g.5gb")]
    answer = instances.response(given, settings, delivery)
    instances.publish(given, settings, delivery)
    found = started(answer, f'{LIBRARY}; echo; stat -c "%n %T" /dev/nvidia-caps/*')
    caps = {f"/dev/nvidia-caps/nvidia-cap{minor} {minor}" for minor in (8, 9)}
    assert found == OWN | caps | {"/dev/nvidia-caps 0", "void ", "driver"}


def test_the_variable_comes_with_the_device_nodes():
    driver_container()
    assert inside(LOOK, nvidias=True) == OWN | {f"{A} 1000m"}


def test_a_runtime_that_distrusts_the_variable_finds_a_mount_of_dev_null_for_each_card():
    driver_container()
    settings = "accept-nvidia-visible-devices-as-volume-mounts = true"
    put(TOOLKIT, "toolkit/.config/nvidia-container-runtime/config.toml", settings)
    requests = "/var/run/nvidia-container-devices"
    found = inside(f'{LOOK}; stat -c "%n %t:%T" {requests}/*', nvidias=True)
    assert found == OWN | {f"{requests} 1000m", f"{requests}/{A} 1:3"}


def test_without_nvidias_runtime_a_program_starts_with_libvgpu_and_the_driver():
    folder = WORK / "driver/lib64"
    folder.mkdir(parents=True)
    compile_library(folder / "libcuda.so.1", "libcuda.so.1", "int cuInit() { return 42; }")
    compile_library(folder / "libnvidia-ml.so.1", "libnvidia-ml.so.1", "")
    greeting = """#include <stdio.h>
    int cuInit();
    __attribute__((constructor)) void greet() { printf("libvgpu has %d\\n", cuInit()); }"""
    compile_library(WORK / "hook/libvgpu.so", "libvgpu.so", greeting, folder / "libcuda.so.1")
    program = "/usr/bin/true"
    for file in (program, *re.findall(r"/\S+", run("ldd", program))):
        shutil.copy(file, put(WORK / "rootfs", file))
    found = inside(f"{LOOK}; {program}", driver_root=folder.parent)
    assert found == OWN | {"void 1000m", "libvgpu has 42"}
