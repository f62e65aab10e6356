from itertools import count

import pytest

from tests import values
from tests.scheduling.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture(autouse=True)
def _same_uids(monkeypatch):
    """UIDs break ties, so a seeded run would depend on the tests before it."""
    monkeypatch.setattr(values, "_serial", count(1_000_000))
