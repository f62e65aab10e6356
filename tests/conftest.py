import pytest
from hypothesis import HealthCheck, settings

from hami_operator.sandbox.cluster import Options, Sandbox
from tests.lab import open_lab

# Seeded and without deadlines, so that a run depends on the code alone.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A folder's tests share their clusters, so one worker runs them all, in order."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session")
async def sandbox(tmp_path_factory):
    """One cluster for all tests that can share it. It starts without nodes."""
    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"))
    quick = {"hold_seconds": 3, "stall_seconds": 3, "gather_seconds": 4}
    await sandbox.up(Options(nodes=0, settings=quick))
    yield sandbox
    await sandbox.down()
    log = sandbox.processes.log("operator-0").read_text()
    assert "Traceback" not in log, log


@pytest.fixture
async def lab(sandbox):
    async with open_lab(sandbox) as lab:
        yield lab
