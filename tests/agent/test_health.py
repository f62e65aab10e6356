import pytest

from hami_operator.agent.drivers import Gpu
from hami_operator.agent.health import Inventory, Record, observe
from hami_operator.agent.settings import Sharing
from hami_operator.agent.stock import releasing_label
from tests.agent.values import A

FINE = Gpu(A, 0, "Tesla T4", 2**34)
WANTS_RESET, SILENT = FINE._replace(needs_reset=True), None


def xids(*numbers, **fields):
    return FINE._replace(xids=numbers, **fields)


STORIES = {
    "a program's own error": [(0, xids(13, 31), True)],
    "a contained error": [(0, xids(94, 63), True)],
    "a passing error": [(10, xids(13, 48), False), (309, FINE, False), (310, FINE, True)],
    "silence": [(0, xids(48), False), (320, SILENT, False), (330, FINE, False), (620, FINE, True)],
    "a pending repair": [(0, WANTS_RESET, False), (900, WANTS_RESET, False), (1200, FINE, True)],
    "an uncontained error": [
        (0, xids(95), False),
        (400, xids(48), False),
        (500, SILENT, False),
        (9000, FINE, False),
    ],
    "a hang with its cause": [(0, xids(119, answers=False), False), (9000, FINE, False)],
    "a reset that the driver confirms": [
        (0, xids(95), False),
        (5, WANTS_RESET, False),
        (400, SILENT, False),
        (410, FINE, True),
    ],
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("story", STORIES)
def test_health_is_the_same_with_and_without_restarts(tmp_path, story, restarts):
    inventory, file = Inventory(), tmp_path / "faults.json"
    for now, gpu, healthy in STORIES[story]:
        before = Record(file).load() if restarts else inventory
        inventory = observe(before, [gpu] if gpu else [], Sharing(), now)
        Record(file).store(inventory)
        assert (not inventory[A].fault) == healthy, now


def test_every_xid_can_be_ignored():
    assert not observe(Inventory(), [xids(48, 95)], Sharing(ignored_xids="all"), 0)[A].fault


def test_a_record_of_another_boot_or_a_garbled_one_is_empty(tmp_path):
    record = Record(file := tmp_path / "faults.json")
    record.store(observe(Inventory(), [xids(95)], Sharing(), 0))
    assert record.load()[A].lasting
    file.write_text(file.read_text().replace('["', '["earlier-', 1))
    assert not record.load()
    file.write_text("[")
    assert not record.load()


@pytest.mark.parametrize(
    ("label", "value", "releases"),
    [
        ("nvidia.com/gpu.deploy.container-toolkit", "paused-for-driver-upgrade", True),
        ("nvidia.com/gpu.deploy.dcgm", "true_paused-for-mig-change", True),
        ("nvidia.com/gpu.deploy.device-plugin", "false", False),
        ("hami.io/release-driver", "true", True),
        ("hami.io/release-driver", "False", False),
    ],
)
def test_labels_ask_for_the_driver(label, value, releases):
    assert bool(releasing_label({"gpu": "on", label: value})) == releases
