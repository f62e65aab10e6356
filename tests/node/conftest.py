"""A sandbox with one real node. `make test-node` runs these tests inside `namespaces`.

The fixtures last for a module, since there is room for one kubelet at a time. A module that
needs another control plane overrides `sandbox`.
"""

import shutil
from pathlib import Path

import pytest

from hami_operator.cluster.api import connect, path
from hami_operator.sandbox.cluster import Options, Sandbox
from tests.lab import eventually
from tests.node import namespaces
from tests.node.machine import Machine


@pytest.fixture(scope="module")
def directory(request):
    """For logs, outside what goes with the namespaces."""
    if not namespaces.is_inside():
        pytest.fail("a kubelet must be shut in; use `make test-node`", pytrace=False)
    place = request.config.rootpath / ".sandbox" / "node" / Path(request.path).stem
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir(parents=True)
    return place


@pytest.fixture(scope="module")
async def sandbox(directory):
    sandbox = Sandbox(directory)
    await sandbox.up(Options(nodes=0))
    yield sandbox
    await sandbox.down()


@pytest.fixture(scope="module")
async def machine(sandbox, directory):
    """It has no labels of ours, so the agent's DaemonSet leaves it alone until it gets `gpu=on`."""
    with Machine(sandbox.state.binaries / "kubelet", sandbox.kubeconfig, directory) as machine:
        async with connect(sandbox.kubeconfig) as api:
            await eventually(lambda: api.find(path("nodes", name=machine.name)), "the kubelet")
        yield machine
