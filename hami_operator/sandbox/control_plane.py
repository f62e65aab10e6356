"""etcd, kube-apiserver, kube-controller-manager and the default kube-scheduler."""

import asyncio
import base64
import secrets
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from hami_operator.certificates import self_signed
from hami_operator.cluster.api import ClusterError, connect, path
from hami_operator.documents import read_mapping, yaml_text
from hami_operator.sandbox import SandboxError
from hami_operator.sandbox.processes import (
    IPV4,
    IPV6,
    Processes,
    address,
    clean_environment,
    free_port,
)

SERVICE_ADDRESS = "10.96.0.1"
"""Where pods look for the API server."""

_SERVICE_RANGES = {IPV4: "10.96.0.0/16", IPV6: "fd00:10:96::/112"}

_CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,cronjob,garbagecollector,podgc,namespace,"
    "serviceaccount,disruption,resourcequota,root-ca-cert-publisher,clusterrole-aggregation"
)
"""No node life cycle, so that nodes stay schedulable without heartbeats."""


class ControlPlane:
    def __init__(self, directory: Path, binaries: Path, processes: Processes) -> None:
        self.directory, self.binaries, self.processes = directory, binaries, processes
        self.kubeconfig = directory / "kubeconfig"
        self.certificate = directory / "server.crt"

    async def start(self, api_flags: Sequence[str] = (), host: str = IPV4) -> None:
        """Later flags override earlier ones."""
        folder, token = self.directory, secrets.token_hex(16)
        etcd, peer, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
        hosts = [host, SERVICE_ADDRESS]
        pair, key = self_signed(hosts, timedelta(days=3650)), folder / "server.key"
        self.certificate.write_bytes(pair.certificate)
        _write_private(key, pair.key.decode())
        _write_private(folder / "tokens.csv", f"{token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, f"https://{address(host, port)}", token)
        self.run(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
            "--unsafe-no-fsync",
            # Even alone, it waits for an election before it serves.
            *("--heartbeat-interval=20", "--election-timeout=100"),
        )
        self.run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--bind-address={host}",
            f"--advertise-address={host}",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            f"--service-cluster-ip-range={_SERVICE_RANGES[host]}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--allow-privileged",
            *api_flags,
        )
        await self.until_ready()

    def start_controllers(self) -> None:
        common = (f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        quick = ("--kube-api-qps=200", "--kube-api-burst=400")
        self.run("kube-controller-manager", *common, *quick, f"--controllers={_CONTROLLERS}")
        self.run("kube-scheduler", *common, *quick)

    def run(self, program: str, *flags: str) -> None:
        self.processes.start(program, [self.binaries / program, *flags])

    async def until_ready(self) -> None:
        async with connect(self.kubeconfig) as api:

            async def ready() -> bool:
                try:
                    # These are among the last things that a starting API server makes.
                    rbac = "rbac.authorization.k8s.io/v1"
                    await api.get(
                        path("roles", "kube-public", "system:controller:bootstrap-signer", rbac)
                    )
                    await api.get(path("namespaces", name="default"))
                except ClusterError:
                    return False
                return True

            await self.processes.until("kube-apiserver", ready)

    @property
    def server(self) -> str:
        config = read_mapping(self.kubeconfig.read_bytes(), str(self.kubeconfig), secret=True)
        return str(config["clusters"][0]["cluster"]["server"])

    def write_kubeconfig(self, file: Path, server: str, token: str) -> None:
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        cluster = {"server": server, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        }
        _write_private(file, yaml_text(config))

    async def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        process = await asyncio.create_subprocess_exec(
            self.binaries / "kubectl",
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.directory / 'kubectl'}",
            *arguments,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=clean_environment() | {"KUBERC": "off"},
        )
        out, err = await process.communicate(stdin.encode())
        if process.returncode:
            raise SandboxError(f"kubectl {arguments[0]} failed: {' '.join(err.decode().split())}")
        return out.decode()


def _write_private(file: Path, text: str) -> None:
    file.touch(mode=0o600)
    file.write_text(text)
