"""The whole agent on a small C library that stands in for the host's NVML."""

import fcntl
import subprocess
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path

import pytest

from hami_operator.cluster.api import path
from tests.agent.hosts import CONTAINERIZED, put
from tests.agent.process import AgentProcess, agent_kubeconfig
from tests.agent.waiting import node_is, pause_is, until


def install(folder, name):
    """As the GPU Operator's driver container does, where the loader would never look."""
    library = put(folder / "host", f"{CONTAINERIZED}/usr/lib64/new")
    source, macros = (
        Path(__file__).with_name("nvml.c"),
        [f'-DFOLDER="{folder}"', f'-DNAME="{name}"'],
    )
    subprocess.run(["gcc", "-shared", "-fPIC", *macros, "-o", library, source], check=True)
    library.replace(library.with_name("libnvidia-ml.so.1"))


def is_held(folder):
    with (folder / "held").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.fixture
async def agent(lab, kubelet, tmp_path):
    """Not started."""
    node = await lab.node(cards=0, served=False)
    await lab.advertise(node, 10)
    settings = {
        "simulated_cards": None,
        "host_root": tmp_path / "host",
        "cdi_dir": tmp_path / "cdi",
        "kubelet_dir": kubelet.plugins.parent,
        "recovery_seconds": 0.5,
        "driver_timeout_seconds": 1,
    }
    agent = AgentProcess(tmp_path, await agent_kubeconfig(lab.sandbox, node), node, [], **settings)
    yield agent
    agent.kill()
    assert "Traceback" not in agent.log.read_text()


def serves(model):
    return lambda node: (
        not node.problem and [(c.model, c.healthy) for c in node.cards] == [(model, True)]
    )


async def test_start_up_says_what_is_missing(agent, tmp_path):
    agent.configure(driver_root="/opt/nvidia", driver_timeout_seconds=20)
    with pytest.raises(AssertionError, match="Error: driver_root is /opt/nvidia, which has no"):
        agent.start()
    agent.configure(driver_root=None)
    put(tmp_path / "host", "/usr/lib64/libnvidia-ml.so.1", "cut short")
    with pytest.raises(AssertionError, match="Error: cannot use the NVIDIA driver"):
        agent.start()


@pytest.mark.skipif(bool(find_library("nvidia-ml")), reason="it looks like NVIDIA's runtime here")
async def test_start_up_names_the_value_to_set_if_no_runtime_would_deliver(agent, tmp_path):
    install(tmp_path, "NVIDIA T4")
    agent.configure(driver_timeout_seconds=20)
    with suppress(AssertionError):  # It may serve its probes until it knows its Node.
        agent.start()
    assert agent.process.wait(30) == 1
    assert "set runtimeClass" in agent.log.read_text().splitlines()[-1]


async def test_a_hang_or_a_crash_of_nvml_costs_the_cards_health_only(lab, kubelet, agent, tmp_path):
    install(tmp_path, "NVIDIA T4")
    agent.configure(delivery="variable")
    agent.start()
    await node_is(lab, serves("NVIDIA T4"))
    hang = put(tmp_path, "hang")
    await node_is(lab, lambda node: not node.cards[0].healthy)
    assert agent.get("/healthz") == "ok\n"
    agent.configure(split_count=2)
    await until(lambda: list(kubelet.devices.values()) == ["Unhealthy"] * 2, "the new setting")
    hang.unlink()
    await node_is(lab, serves("NVIDIA T4"))
    put(tmp_path, "crash")
    await until(lambda: "NVML crashed" in agent.log.read_text(), "the crash")
    await node_is(lab, serves("NVIDIA T4"))
    agent.kill()
    await until(lambda: not is_held(tmp_path), "NVML's process to end with the agent")


async def test_the_agent_waits_for_the_gpu_operators_driver_and_lets_go_of_it(lab, agent, tmp_path):
    async def label(value):
        labels = {"nvidia.com/gpu.deploy.container-toolkit": value}
        await lab.api.patch(path("nodes", name=lab.node_name()), {"metadata": {"labels": labels}})

    put(tmp_path / "host", "/run/nvidia/validations/.keep")
    agent.configure(delivery="variable", driver_root=CONTAINERIZED)
    agent.start()
    await pause_is(lab, "has no libnvidia-ml.so.1")
    install(tmp_path, "NVIDIA old")
    await node_is(lab, serves("NVIDIA old"))
    assert is_held(tmp_path)
    await label("paused-for-driver-upgrade")
    await pause_is(lab, "let go of the driver")
    await until(lambda: not is_held(tmp_path), "the driver to be free")
    install(tmp_path, "NVIDIA new")
    await label("true")
    await node_is(lab, serves("NVIDIA new"))
