"""`sandbox.json`: where everything is."""

import json
from pathlib import Path
from typing import NamedTuple

from hami_operator.sandbox import SandboxError
from hami_operator.sandbox.processes import IPV4, address

FILE = "sandbox.json"


class Replica(NamedTuple):
    number: int
    metrics_port: int
    webhook_port: int
    extender_port: int
    autoscaler_port: int
    host: str = IPV4
    """Of all its ports but the extender's."""

    @property
    def operator(self) -> str:
        """Its operator's process name."""
        return f"operator-{self.number}"

    @property
    def scheduler(self) -> str:
        """Its kube-scheduler's process name, which is also the replica's identity."""
        return f"scheduler-{self.number}"

    def url(self, page: str) -> str:
        return f"http://{address(self.host, self.metrics_port)}/{page}"


class State(NamedTuple):
    binaries: Path
    webhook_port: int
    replicas: tuple[Replica, ...]

    def address(self, port: int) -> str:
        return address(self.replicas[0].host, port)

    def write(self, directory: Path) -> None:
        content = {
            "metrics": [replica.url("metrics") for replica in self.replicas],
            "kubectl": str(self.binaries / "kubectl"),
            "webhook_port": self.webhook_port,
            "replicas": [replica._asdict() for replica in self.replicas],
        }
        (directory / FILE).write_text(json.dumps(content, indent=2) + "\n")

    @classmethod
    def read(cls, directory: Path) -> "State":
        try:
            content = json.loads((directory / FILE).read_text())
        except OSError:
            raise SandboxError(f"there is no sandbox in {directory}; run `sandbox up`") from None
        replicas = tuple(Replica(**replica) for replica in content["replicas"])
        return cls(Path(content["kubectl"]).parent, content["webhook_port"], replicas)
