import ctypes

import pynvml
import pytest

from tests.agent.kubelet import ScriptedKubelet
from tests.agent.mig_cards import MigCards


@pytest.fixture
async def kubelet(tmp_path_factory):
    kubelet = ScriptedKubelet(tmp_path_factory.mktemp("k"))  # A socket's path must be short.
    await kubelet.start()
    yield kubelet
    await kubelet.stop()


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """nvidia-ml-py in this process, on cards with MIG. They are yet to be installed."""
    cards = MigCards(tmp_path / "host")
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(cards.library))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    pynvml.nvmlInit()
    return cards
