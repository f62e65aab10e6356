"""A control plane and a pod network in which our own pods can run. Nothing of ours is installed."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from hami_operator.sandbox import binaries
from hami_operator.sandbox.cluster import Sandbox
from hami_operator.sandbox.control_plane import SERVICE_ADDRESS, ControlPlane
from hami_operator.sandbox.service import pipe
from hami_operator.sandbox.state import State

NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "pods",
    "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
}


class FullControlPlane(ControlPlane):
    """With what pods need, and the sandbox does without: their tokens, and Services."""

    def run(self, program, *flags):
        flags = [flag.replace("plugins=ServiceAccount,", "plugins=") for flag in flags]
        flags = [
            flag.replace("--controllers=", "--controllers=endpoint,endpointslice,")
            for flag in flags
        ]
        super().run(program, *flags)


@asynccontextmanager
async def networked_sandbox(directory):
    for command in (
        # Otherwise the bridge's address changes as pods come and go, and cuts off those that stay.
        "ip link add pods address 02:00:00:00:00:01 type bridge",
        "ip address add 10.244.0.1/24 dev pods",
        "ip link set pods up",
        f"ip address add {SERVICE_ADDRESS}/32 dev lo",
    ):
        await (await asyncio.create_subprocess_exec(*command.split())).wait()
    Path("/run/cni/conf").mkdir(parents=True, exist_ok=True)
    Path("/run/cni/conf/pods.conf").write_text(json.dumps(NETWORK))
    sandbox = Sandbox(directory)
    State(await binaries.install(), 0, ()).write(directory)
    plane = FullControlPlane(directory, sandbox.state.binaries, sandbox.processes)
    # There is no kube-proxy. The API server calls the webhook's pods directly, and we forward
    # the pods' calls to it.
    await plane.start(["--enable-aggregator-routing"])
    plane.start_controllers()

    async def forward(reader, writer):
        back = await asyncio.open_connection("127.0.0.1", urlsplit(plane.server).port)
        await asyncio.gather(pipe(reader, back[1]), pipe(back[0], writer))

    server = await asyncio.start_server(forward, SERVICE_ADDRESS, 443)
    yield sandbox
    server.close()
    await sandbox.down()
