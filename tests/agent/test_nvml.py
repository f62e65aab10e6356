"""The NVML code: through nvidia-ml-py on a stand-in for the C library, and on a real card."""

import ctypes
import shutil
import subprocess
import threading
import time

import pynvml
import pytest

from hami_operator.agent.drivers import Gpu, Process
from hami_operator.agent.nvml import Nvml


class Library:
    """Three cards. 0 and 1 share two NVLinks; 2 has unified memory and tells next to nothing."""

    def __init__(self):
        self.lost, self.events, self.watched = set(), [], []
        self.failing, self.action = {}, None
        self.more = {}
        self.hung, self.thaw = set(), threading.Event()

    def find(self, name):
        def call(*arguments):
            plain = [getattr(each, "_obj", each) for each in arguments]
            for position, each in enumerate(arguments):
                if isinstance(each, pynvml.c_nvmlDevice_t):
                    plain[position] = ctypes.cast(each, ctypes.c_void_p).value - 1
                    if plain[position] in self.hung:
                        self.thaw.wait()
                    if plain[position] in self.lost:
                        return pynvml.NVML_ERROR_GPU_IS_LOST
            if name in self.failing:
                return self.failing[name]
            if name == "nvmlDeviceGetMemoryInfo_v2" and plain[0] == 2:
                return pynvml.NVML_ERROR_NOT_SUPPORTED
            if name not in functions:
                return pynvml.NVML_ERROR_NOT_SUPPORTED
            return functions[name](*plain) or pynvml.NVML_SUCCESS

        functions = {
            "nvmlInitWithFlags": lambda flags: None,
            "nvmlEventSetCreate": lambda events: None,
            "nvmlEventSetWait_v2": self._wait,
            "nvmlDeviceRegisterEvents": lambda card, kinds, events: self.watched.append(card),
            "nvmlDeviceGetCount_v2": lambda out: fill(out, value=3),
            "nvmlDeviceGetHandleByIndex_v2": lambda index, out: point(out, index.value),
            "nvmlDeviceGetUUID": lambda card, out, size: fill(out, value=b"GPU-%d" % card),
            "nvmlDeviceGetMinorNumber": lambda card, out: fill(out, value=7 - card),
            "nvmlDeviceGetFieldValues": self._fields,
            "nvmlDeviceGetName": lambda card, out, size: fill(out, value=b"Tesla T4"),
            "nvmlDeviceGetMemoryInfo_v2": lambda card, out: fill(out, total=9, used=5, reserved=1),
            "nvmlDeviceGetUtilizationRates": lambda card, out: fill(out, gpu=40, memory=20),
            "nvmlDeviceGetPciInfo_v3": lambda card, out: fill(out, domain=0xABCD, bus=card),
            "nvmlDeviceGetRemappedRows": lambda card, *out: fill(out[2], value=card == 1),
            "nvmlDeviceGetTopologyCommonAncestor": lambda one, other, out: fill(out, value=40),
            "nvmlDeviceGetNvLinkState": lambda card, n, out: fill(out, value=card < 2 and n < 2),
            "nvmlDeviceGetNvLinkRemotePciInfo_v2": (
                lambda card, n, out: fill(out, domain=0xABCD, bus=1 - card)
            ),
        }
        functions |= self.more
        return call

    def _fields(self, card, count, out):
        if self.action is None or out[0].fieldId != pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION:
            out[0].nvmlReturn = pynvml.NVML_ERROR_NOT_SUPPORTED
        else:
            out[0].value.uiVal = self.action

    def _wait(self, events, out, milliseconds):
        if not self.events:
            return pynvml.NVML_ERROR_TIMEOUT
        card, out.eventData = self.events.pop(0)
        return point(out.device, card)


def fill(target, **fields):
    for name, value in fields.items():
        setattr(target, name, value)


def point(handle, card):
    ctypes.c_void_p.from_buffer(handle).value = card + 1


@pytest.fixture
def library(monkeypatch):
    library = Library()
    monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", lambda: None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", library.find)
    yield library
    library.thaw.set()


def test_cards_and_links_are_read(library):
    gpus, links = Nvml(10).read()
    assert gpus == [
        Gpu("GPU-0", 0, "Tesla T4", 9, 5, 1, 40, 20, minor=7),
        Gpu("GPU-1", 1, "Tesla T4", 9, 5, 1, 40, 20, needs_reset=True, minor=6),
        Gpu("GPU-2", 2, "Tesla T4", None, None, 0, 40, 20, minor=5),
    ]
    assert links == {("GPU-0", "GPU-1"): 220, ("GPU-0", "GPU-2"): 20, ("GPU-1", "GPU-2"): 20}


def fetching(*rows):
    """As NVML hands out an array: first its length, then its content."""

    def fetch(count, out):
        if not rows:
            return pynvml.NVML_ERROR_NOT_FOUND
        count.value = len(rows)
        if out is None:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for each, row in zip(out, rows, strict=False):
            fill(each, **row)
        return None

    return fetch


def test_work_between_two_readings_is_seen_by_process(library):
    rows = [{"pid": 7, "smUtil": 30}, {"pid": 7, "smUtil": 0}, {"pid": 8, "encUtil": 5}]
    running, asked = fetching({"pid": 7, "usedGpuMemory": 4}, {"pid": 9, "usedGpuMemory": 1}), []

    def by_process(card, out, count, since):
        asked.append(since.value / 1e6)
        return fetching(*rows if card == 0 else ())(count, out)

    def by_card(card, kind, since, unit, count, out):
        count.value = 2
        if out is not None:
            out[0].sampleValue.uiVal = 85

    library.more = {
        "nvmlDeviceGetProcessUtilization": by_process,
        "nvmlDeviceGetSamples": by_card,
        "nvmlDeviceGetComputeRunningProcesses_v3": lambda card, count, out: running(count, out),
    }
    driver = Nvml(10)
    before = time.time()
    driver.read()
    first, second, _ = driver.read().gpus
    assert set(first.processes) == {Process(7, 4, 30), Process(8, None, 0, True), Process(9, 1)}
    assert (first.load, second.load, second.processes) == (85, 85, (Process(7, 4), Process(9, 1)))
    assert before - 1 <= asked[-1] <= time.time() - 1
    library.failing = {"nvmlDeviceGetProcessUtilization": pynvml.NVML_ERROR_UNKNOWN}
    assert [gpu.load for gpu in driver.read().gpus] == [None] * 3


def test_errors_reach_their_card_once_and_a_lost_card_spares_the_rest(library):
    driver = Nvml(10)
    driver.read()
    library.events, library.lost = [(2, 48), (1, 79), (2, 13)], {1}
    found = [(gpu.answers, gpu.xids) for gpu in driver.read().gpus]
    assert found == [(True, ()), (False, (79,)), (True, (48, 13))]
    assert [gpu.xids for gpu in driver.read().gpus] == [(), (), ()]
    assert sorted(library.watched) == [0, 1, 2]


def test_a_card_that_hangs_spares_the_rest(library):
    driver = Nvml(1)
    driver.read()
    library.hung = {0}
    for _ in range(2):
        assert [gpu.answers for gpu in driver.read().gpus] == [False, True, True]


OPTIONAL = [
    "nvmlDeviceGetUtilizationRates",
    "nvmlDeviceGetRemappedRows",
    "nvmlDeviceGetRetiredPagesPendingStatus",
    "nvmlDeviceRegisterEvents",
    "nvmlDeviceGetMigMode",
    "nvmlDeviceGetMemoryInfo_v2",
    "nvmlDeviceGetPciInfo_v3",
    "nvmlDeviceGetFieldValues",
    "nvmlDeviceGetMinorNumber",
    "nvmlDeviceGetName",
    "nvmlDeviceGetNvLinkState",
    "nvmlEventSetCreate",
]


@pytest.mark.parametrize("query", OPTIONAL)
def test_a_failing_query_takes_no_card_away_and_changes_no_offer(library, query, caplog):
    def lasting(gpu):
        return gpu._replace(used=None, utilization=None, memory_utilization=None)

    driver = Nvml(10)
    before = driver.read().gpus
    library.failing = {query: pynvml.NVML_ERROR_UNKNOWN}
    for _ in range(2):
        assert list(map(lasting, driver.read().gpus)) == list(map(lasting, before))
    assert len(set(caplog.messages)) == len(caplog.messages)
    assert [gpu.answers for gpu in Nvml(10).read().gpus] == [True] * 3


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (pynvml.NVML_GPU_RECOVERY_ACTION_NONE, False),
        (pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET, True),
        (pynvml.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT, True),
        (pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET, True),
    ],
)
def test_a_driver_that_can_tell_decides_whether_a_card_needs_a_reset(library, action, expected):
    library.action = action
    assert [gpu.needs_reset for gpu in Nvml(10).read().gpus] == [expected] * 3


@pytest.fixture
def real():
    if not shutil.which("nvidia-smi"):
        pytest.skip("there is no NVIDIA driver")
    return Nvml(10)


@pytest.mark.gpu
def test_real_cards_match_nvidia_smi(real):
    query = ["nvidia-smi", "--query-gpu=uuid,index,name,memory.total", "--format=csv,noheader"]
    lines = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines
    for gpu, line in zip(real.read().gpus, lines, strict=True):
        total = f"{gpu.total // 2**20} MiB" if gpu.total else "[N/A]"
        assert line == f"{gpu.uuid}, {gpu.index}, {gpu.name}, {total}"


@pytest.mark.gpu
def test_real_cards_give_sane_readings_and_a_score_for_every_pair(real):
    real.read()
    gpus, links = real.read()
    assert gpus
    for gpu in gpus:
        assert (gpu.used or 0) + gpu.reserved <= (gpu.total or 0)
        assert 0 <= (gpu.utilization or 0) <= 100
    assert len(links) == len(gpus) * (len(gpus) - 1) // 2
    assert all(score >= 10 for score in links.values())
