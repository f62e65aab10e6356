"""What a user can choose about a sandbox: its Kubernetes, its addresses and its settings."""

import asyncio
import subprocess
import sys
from unittest.mock import AsyncMock

import pytest
from rattler.exceptions import SolverError

from hami_operator.cluster.api import path
from hami_operator.sandbox import SandboxError, binaries
from hami_operator.sandbox.cluster import Sandbox
from tests.lab import open_lab


async def sandbox_command(directory, verb, *words):
    """What it said, if it failed."""
    command = [sys.executable, "-m", "hami_operator", "sandbox", verb, f"--dir={directory}", *words]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    return done.returncode and done.stderr.splitlines()[-1]


@pytest.mark.parametrize("typed", ["1.30", "v1.30", " V1.30 "])
def test_a_version_is_read_as_people_type_it(typed):
    assert binaries.kubernetes(typed)[:2] == ("kubernetes-server=1.30", "kubernetes-client=1.30")


def test_the_flag_beats_the_variable(monkeypatch):
    monkeypatch.setenv("SANDBOX_KUBERNETES", "1.31")
    assert binaries.kubernetes()[0] == "kubernetes-server=1.31"
    assert binaries.kubernetes("1.32.3")[0] == "kubernetes-server=1.32.3"


@pytest.mark.parametrize("typed", ["1.29", "1.3", "30", "latest", "1.30 etcd"])
def test_a_version_that_we_cannot_run_is_refused(typed):
    with pytest.raises(SandboxError, match=r"from 1\.30 on"):
        binaries.kubernetes(typed)


async def test_a_version_that_does_not_exist_is_named(monkeypatch):
    monkeypatch.setattr("rattler.solve", AsyncMock(side_effect=SolverError("No candidates")))
    with pytest.raises(SandboxError, match=r"conda-forge has no kubernetes-server 1\.999"):
        await binaries.install(binaries.kubernetes("1.999"))


async def test_a_setting_that_the_sandbox_would_override_is_refused(tmp_path):
    (tmp_path / "settings.yaml").write_text("metrics_port: 8080\n")
    assert "the sandbox sets metrics_port itself" in await sandbox_command(tmp_path, "up")


async def test_an_unknown_kind_of_node_is_refused_with_the_choices(tmp_path):
    said = await sandbox_command(tmp_path, "up", "--add=Moore Threads", "--add=asend")
    assert "no kind of node 'asend'; --add one of amd, ascend, " in said


async def test_a_sandbox_on_ipv6_schedules_by_its_users_settings(tmp_path):
    sandbox, file = Sandbox(tmp_path), tmp_path / "settings.yaml"
    file.write_text("default_memory: 1234\n")
    try:
        assert not await sandbox_command(tmp_path, "up", "--ipv6", "--nodes=0", "--add=Hygon")
        (replica,) = sandbox.state.replicas
        assert sandbox.plane.server.startswith("https://[::1]:")
        assert replica.url("metrics").startswith("http://[::1]:")
        async with open_lab(sandbox) as lab:
            assert await lab.api.find(path("nodes", name="hygon-node-1"))
            await lab.node()
            assert "1234 MiB" in (await lab.run("a", cores=10))["status"]["message"]

            operator = sandbox.processes.find(replica.operator)
            file.write_text("default_memroy: 2345\n")
            assert "default_memory" in await sandbox_command(tmp_path, "restart", "operator")
            assert sandbox.processes.find(replica.operator) == operator

            file.write_text("default_memory: 2345\n")
            assert not await sandbox_command(tmp_path, "restart", "operator")
            assert "2345 MiB" in (await lab.run("b", cores=10))["status"]["message"]
    finally:
        await sandbox.down()
