import pytest

from tests.chaos.checker import review
from tests.chaos.rig import open_rig
from tests.faults.waiting import admitting
from tests.lab import open_lab


@pytest.fixture(scope="package")
async def rig(tmp_path_factory):
    quick = {"hold_seconds": 3, "stall_seconds": 3, "gather_seconds": 4}
    # Some tests hold a dozen Bindings back, which must not put the next pod behind the gate.
    async with open_rig(
        tmp_path_factory.mktemp("faults"), lease_seconds=5, window_pods=16, **quick
    ) as rig:
        yield rig
    assert not rig.tracebacks()


@pytest.fixture
async def proxy(rig):
    return rig.proxy


@pytest.fixture
async def lab(rig):
    """Whatever the test does, the checker must find nothing in its history."""
    await rig.whole()
    start = len(rig.history.changes)
    async with open_lab(rig.sandbox) as lab:
        await admitting(lab)
        yield lab
    rig.check_tasks()
    assert review(rig.history.changes[start:]).findings == []
