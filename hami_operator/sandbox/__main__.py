"""The sandbox's background process: the simulated kubelet, and the webhook's Service."""

import asyncio
import logging
import sys
from pathlib import Path

import uvloop

from hami_operator.cluster.api import connect
from hami_operator.sandbox.kubelet import Kubelet
from hami_operator.sandbox.service import Service
from hami_operator.sandbox.state import State
from hami_operator.sandbox.table import Table


async def main(directory: Path) -> None:
    state = State.read(directory)
    async with connect(directory / "kubeconfig") as api, asyncio.TaskGroup() as group:
        group.create_task(Kubelet(api, Table(directory).defaults).run())
        if len(state.replicas) > 1:
            ready = {each.webhook_port: each.url("readyz") for each in state.replicas}
            group.create_task(Service(state.replicas[0].host, ready).run(state.webhook_port))


logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
uvloop.run(main(Path(sys.argv[1])))
