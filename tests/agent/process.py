"""`hami-operator agent` as a child process, on simulated cards.

For metrics alone, pass `monitor_only=True`, and put regions under `regions` with
`values.put_region`, by the UID of a pod that is bound to the node.
"""

import json
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

from hami_operator.sandbox.processes import clean_environment, free_port


def simulated_card(uuid, index=0, mebibytes=16000, **fields):
    """`fields` are those of `drivers.Gpu`."""
    card = {"uuid": uuid, "index": index, "name": "NVIDIA A10", "total": mebibytes * 2**20}
    return card | {"used": 0, "utilization": 0, "memory_utilization": 0} | fields


class AgentProcess:
    def __init__(self, directory, kubeconfig, node, cards, **settings):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.log, self.process, self._directory = directory / "agent.log", None, directory
        self._settings = {
            "kubeconfig": kubeconfig,
            "node_name": node,
            "listen_address": "127.0.0.1",
            "metrics_port": port,
            "simulated_cards": directory / "cards.yaml",
            "kubelet_dir": directory / "kubelet",
            "hook_dir": directory / "vgpu",
            "lock_dir": directory / "locks",
            "period_seconds": 0.2,
        }
        self.configure(**settings)
        self.set_cards(cards)
        self.regions = self._settings["hook_dir"] / "containers"
        self.regions.mkdir(parents=True, exist_ok=True)
        (self.regions.parent / "libvgpu.so").touch()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def configure(self, **settings):
        self._settings |= settings
        self._write("agent.yaml", self._settings)

    def set_cards(self, cards):
        self._write("cards.yaml", {"cards": cards})

    def launch(self):
        config = self._directory / "agent.yaml"
        with self.log.open("a") as log:
            command = [sys.executable, "-m", "hami_operator", "agent", "--config", config]
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env=clean_environment()
            )

    def start(self):
        """Returns once it serves metrics."""
        self.launch()
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(OSError):
                return self.get("/healthz")
            time.sleep(0.02)
        self.kill()
        raise AssertionError(f"the agent did not start:\n{self.log.read_text()}")

    def stop(self):
        """As the kubelet would. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(180)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def is_ready(self):
        with suppress(OSError):
            return self.get("/readyz")

    def get(self, path="/metrics"):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url + path, timeout=30) as response:
            return response.read().decode()

    def _write(self, name, content):
        draft = self._directory / f"{name}.new"
        draft.write_text(json.dumps(content, default=str))
        draft.replace(self._directory / name)


async def agent_kubeconfig(sandbox, node):
    """The agent's own account, with a token that names the node as that of a pod there does."""
    bound = ("--bound-object-kind=Node", f"--bound-object-name={node}")
    token = await sandbox.plane.kubectl("create", "token", "hami-agent", "-nhami-system", *bound)
    file = sandbox.directory / f"agent-{node}.kubeconfig"
    sandbox.plane.write_kubeconfig(file, sandbox.plane.server, token.strip())
    return file
