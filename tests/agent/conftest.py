import pytest

from tests.agent.kubelet import ScriptedKubelet


@pytest.fixture
async def kubelet(tmp_path_factory):
    kubelet = ScriptedKubelet(tmp_path_factory.mktemp("k"))  # A socket's path must be short.
    await kubelet.start()
    yield kubelet
    await kubelet.stop()
