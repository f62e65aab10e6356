"""A whole sandbox: starting it, restarting its operator and ending it."""

import os
import shutil
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp

from hami_operator.cluster.api import connect, path
from hami_operator.sandbox import SandboxError, binaries, installation, nodes, settings
from hami_operator.sandbox.control_plane import ControlPlane
from hami_operator.sandbox.probes import answers
from hami_operator.sandbox.processes import IPV4, IPV6, Processes, free_port
from hami_operator.sandbox.state import FILE, Replica, State
from hami_operator.settings import read_yaml

_LEADING = b"\nhami_operator_leader 1"


@dataclass(frozen=True)
class Options:
    nodes: int = 3
    replicas: int = 1
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The operator's, on top of those in the sandbox's `settings.yaml`."""
    lease_seconds: int | None = None
    api_flags: Sequence[str] = ()
    detour: Callable[[ControlPlane], Awaitable[str]] | None = None
    """Gives the URL of a proxy through which the operators are to reach the API server."""
    kubernetes: str = ""
    """Such as `1.30`. If empty, that of `SANDBOX_KUBERNETES`, or the default."""
    ipv6: bool = field(default_factory=lambda: os.environ.get("SANDBOX_IPV6") == "1")


class Sandbox:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.processes = Processes(self.directory)
        self.kubeconfig = self.directory / "kubeconfig"

    @property
    def state(self) -> State:
        return State.read(self.directory)

    @property
    def plane(self) -> ControlPlane:
        return ControlPlane(self.directory, self.state.binaries, self.processes)

    async def up(self, options: Options, step: Callable[[str], None] = lambda _: None) -> None:
        """Returns when it schedules. If it fails, nothing is left running."""
        packages = binaries.kubernetes(options.kubernetes)
        self._clear()
        settings.prepare(self.directory, options.settings)
        try:
            await self._up(options, packages, step)
        except BaseException:
            await self.down()
            raise

    def _clear(self) -> None:
        if any(map(self.processes.find, self.processes.names())):
            raise SandboxError(
                f"a sandbox is running in {self.directory}; run `sandbox down` first"
            )
        ours = [self.directory / name for name in ("etcd", "run", "logs", "kubectl", "kubeconfig")]
        if (self.directory / FILE).exists():
            for folder in ours:
                shutil.rmtree(folder, ignore_errors=True)
        elif taken := [each.name for each in ours if each.exists()]:
            raise SandboxError(f"{self.directory} already has {taken[0]}; choose another --dir")
        self.directory.mkdir(parents=True, exist_ok=True)

    async def _up(
        self, options: Options, packages: Sequence[str], step: Callable[[str], None]
    ) -> None:
        step("Getting Kubernetes (downloaded once)")
        host = IPV6 if options.ipv6 else IPV4
        replicas = tuple(
            Replica(number, free_port(), free_port(), free_port(), free_port(), host)
            for number in range(options.replicas)
        )
        webhook_port = replicas[0].webhook_port if len(replicas) == 1 else free_port()
        State(await binaries.install(packages), webhook_port, replicas).write(self.directory)
        step("Starting etcd and the API server")
        plane = self.plane
        await plane.start(options.api_flags, host)
        step("Applying the manifests")
        await installation.install(plane, self.state.address(webhook_port))
        step("Starting the operator and its kube-scheduler")
        token = await installation.token(plane, "hami-operator")
        server = await options.detour(plane) if options.detour else plane.server
        plane.write_kubeconfig(self.directory / "operator.kubeconfig", server, token)
        plane.write_kubeconfig(self.directory / "scheduler.kubeconfig", plane.server, token)
        for replica in replicas:
            self._start_replica(replica, options)
        plane.start_controllers()
        self.processes.start("kubelet", [sys.executable, "-m", str(__package__), self.directory])
        async with connect(self.kubeconfig) as api:
            for number in range(1, options.nodes + 1):
                await api.post(path("nodes"), nodes.standard(number))
        await self.until_ready()

    def _start_replica(self, replica: Replica, options: Options) -> None:
        folder = self.directory
        ports = {name: port for name, port in replica._asdict().items() if name.endswith("_port")}
        self.processes.start(
            replica.operator,
            [
                *(sys.executable, "-m", "hami_operator", "run"),
                f"--config={folder / settings.FILE}",
                f"--kubeconfig={folder / 'operator.kubeconfig'}",
                f"--identity={replica.scheduler}",
                f"--listen-address={replica.host}",
                *(f"--{name.replace('_', '-')}={port}" for name, port in ports.items()),
            ],
        )
        # The program's name is what tells the replicas apart on the Lease.
        program, config = folder / "run" / replica.scheduler, folder / f"{replica.scheduler}.yaml"
        program.symlink_to(self.state.binaries / "kube-scheduler")
        kubeconfig = folder / "scheduler.kubeconfig"
        own = installation.scheduler_config(
            kubeconfig, replica.extender_port, options.lease_seconds
        )
        installation.complete(config, own, settings.check(folder).vendors)
        self.processes.start(replica.scheduler, [program, f"--config={config}", "--secure-port=0"])

    async def leader(self) -> Replica | None:
        async with aiohttp.ClientSession() as session:
            for replica in self.state.replicas:
                if await answers(session, replica.url("metrics"), _LEADING):
                    return replica
        return None

    async def until_ready(self) -> None:
        replicas = self.state.replicas
        async with aiohttp.ClientSession() as session:
            for replica in replicas:
                await self.processes.until(
                    replica.operator, partial(answers, session, replica.url("readyz"))
                )

        async def led() -> bool:
            return await self.leader() is not None

        await self.processes.until(replicas[0].scheduler, led)
        defaults = settings.check(self.directory).defaults
        async with connect(self.kubeconfig) as api:
            for condition in (installation.is_admitting, installation.is_guarding):
                await self.processes.until(replicas[0].operator, partial(condition, api, defaults))

    async def restart_operator(self) -> None:
        """Kill every replica's operator, and start whatever of the replicas is not running."""
        replicas = self.state.replicas
        if not self.processes.find("kube-apiserver"):
            raise SandboxError(f"the sandbox in {self.directory} is down; run `sandbox up`")
        vendors, stale = settings.check(self.directory).vendors, []
        for replica in replicas:
            file = self.directory / f"{replica.scheduler}.yaml"
            if installation.complete(file, read_yaml(file), vendors):
                stale.append(replica.scheduler)
        await self.processes.stop(*(replica.operator for replica in replicas), *stale)
        await self.revive()

    async def revive(self) -> None:
        """Do the kubelet's job of restarting what has ended."""
        for name in self.processes.names():
            if not self.processes.find(name):
                self.processes.start(name)
        await self.until_ready()

    async def down(self) -> None:
        await self.processes.stop(*self.processes.names())
