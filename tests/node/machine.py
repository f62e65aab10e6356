"""A real node: containerd, runc and a kubelet. Pods on it need `hostNetwork`."""

import json
import re
import subprocess
import time
from pathlib import Path

from tests.node import images, namespaces

_SOCKET = Path("/run/containerd/containerd.sock")
_CHECKPOINT = Path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.BUSYBOX}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = "/run/cni/conf"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    "featureGates": {"KubeletInUserNamespace": True},
    "authentication": {"webhook": {"enabled": False}, "anonymous": {"enabled": True}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "resolvConf": "",
    "nodeStatusUpdateFrequency": "2s",
}


class Machine:
    name = namespaces.NODE

    def __init__(self, kubelet, kubeconfig, logs, **kubelet_settings):
        assert namespaces.is_inside(), "a kubelet must be shut in; use `make test-node`"
        self._logs, self._kubelet, self._containerd = logs, None, None
        Path("/run/containerd.toml").write_text(_CONTAINERD)
        Path("/run/kubelet.json").write_text(json.dumps(_KUBELET | kubelet_settings))
        self._kubelet_command = [
            kubelet,
            "--config=/run/kubelet.json",
            f"--kubeconfig={kubeconfig}",
            f"--node-ip={namespaces.ADDRESS}",
        ]

    def __enter__(self):
        self._containerd = self._start("containerd", "--config=/run/containerd.toml")
        deadline = time.monotonic() + 30
        while not _SOCKET.exists():
            assert time.monotonic() < deadline, f"containerd did not start; see {self._logs}"
            time.sleep(0.05)
        self.import_image(images.busybox_archive())
        self._kubelet = self._start(*self._kubelet_command)
        return self

    def __exit__(self, *error):
        """The next machine starts without pods or devices, though with these images."""
        self._power_off()
        self._containerd.kill()
        self._containerd.wait()
        _SOCKET.unlink()

    def import_image(self, archive):
        """The bytes of a Docker or OCI archive."""
        command = ["ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=native", "-"]
        subprocess.run(command, input=archive, stdout=subprocess.DEVNULL, check=True)

    def restart_kubelet(self, *flags):
        self._kubelet.kill()
        self._kubelet.wait()
        self._kubelet = self._start(*self._kubelet_command, *flags)

    def reboot(self, keep_devices=False):
        """Containers die, and their output and devices are forgotten. Our processes stay up."""
        self._power_off(keep_devices)
        for log in Path("/var/log/pods").glob("*/*/*.log"):
            log.write_text("")
        self.restart_kubelet()

    def _power_off(self, keep_devices=False):
        self._kubelet.kill()
        self._kubelet.wait()
        tasks = ["ctr", "--namespace=k8s.io", "tasks"]
        while running := re.findall(r"(\w+) +\d+ +RUNNING", _output(*tasks, "list")):
            for task in running:
                subprocess.run([*tasks, "kill", "--signal=KILL", task], capture_output=True)
        if not keep_devices:
            _CHECKPOINT.unlink(missing_ok=True)

    def output(self, pod, container):
        """The lines that a container has printed, in all its runs."""
        metadata = pod["metadata"]
        folder = Path("/var/log/pods", "{namespace}_{name}_{uid}".format(**metadata), container)
        logs = sorted(folder.glob("*.log"))
        return [line.split(" ", 3)[3] for log in logs for line in log.read_text().splitlines()]

    def _start(self, *command):
        with (self._logs / f"{Path(command[0]).name}.log").open("a") as log:
            return subprocess.Popen(command, stdout=log, stderr=log)


def _output(*command):
    return subprocess.check_output(command, text=True)
