"""NVIDIA's driver, through NVML. As a program, it answers each line of its input."""

import ctypes
import json
import logging
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

from hami_operator.agent import links, nvml_mig
from hami_operator.agent.drivers import Gpu, Links, Process, Reading

log = logging.getLogger("hami_operator.agent.nvml")

_MOST_EVENTS = 1000
_MOST_THREADS = 128
_FATAL = {pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED}
_UNSUPPORTED = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
}
_RECOVERY_ACTION = 230
"""NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, which older releases of nvidia-ml-py do not name."""
_HARMLESS_ACTIONS = (0, 5)
"""None needed, or one that concerns only memory shared between nodes."""
_NO_SAMPLES = (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NOT_FOUND)
"""nvidia-ml-py raises the first too, if there is nothing to fetch."""
_OVERLAP_SECONDS = 1
"""The longest period of one sample."""


class _Card:
    """Only a card that is lost, or that cannot say who it is, fails to answer."""

    def __init__(self, index: int, events: Any) -> None:
        self.handle: Any = None
        self.last: Gpu | None = None
        self.pending: Future[Gpu] | None = None
        self._index, self._events, self._watched = index, events, False
        self._known: dict[str, Any] = {}
        self._complaints: set[str] = set()
        self._sampled = time.time()

    def read(self) -> Gpu:
        self.handle = pynvml.nvmlDeviceGetHandleByIndex(self._index)
        uuid = pynvml.nvmlDeviceGetUUID(self.handle)
        self._watched = self._watched or bool(self._ask(_watch_xids, self._events))
        detailed = self._ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        memory = detailed or self._ask(pynvml.nvmlDeviceGetMemoryInfo)
        rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates)
        reserved = self._keep("reserved", detailed and detailed.reserved) or 0
        mig, next_mig = self._lasting(pynvml.nvmlDeviceGetMigMode) or (0, None)
        *_, pending, failed = self._lasting(pynvml.nvmlDeviceGetRemappedRows) or (0, 0)
        retiring = self._lasting(pynvml.nvmlDeviceGetRetiredPagesPendingStatus)
        # A contained error leaves a repair pending, and a driver that can tell says if that harms.
        action = self._lasting(_recovery_action)
        harmed = (pending or retiring) if action is None else action not in _HARMLESS_ACTIONS
        processes, load = self._work(rates and rates.gpu)
        return Gpu(
            uuid=uuid,
            index=self._index,
            name=self._lasting(pynvml.nvmlDeviceGetName) or "",
            total=self._keep("total", memory and memory.total),
            # The older call counts the reserve as used.
            used=memory and memory.used - (0 if detailed else reserved),
            reserved=reserved,
            utilization=rates and rates.gpu,
            memory_utilization=rates and rates.memory,
            numa=_numa(self._lasting(pynvml.nvmlDeviceGetPciInfo)),
            partitioned=mig == pynvml.NVML_DEVICE_MIG_ENABLE,
            needs_reset=bool(failed or harmed),
            minor=self._lasting(pynvml.nvmlDeviceGetMinorNumber),
            processes=processes,
            load=load,
            next_partitioned=None if next_mig is None else bool(next_mig),
        )

    def _work(self, utilization: int | None) -> tuple[tuple[Process, ...], int | None]:
        """The hardware is sampled, so this shows graphs and long kernels as well as launches."""
        before, self._sampled = self._sampled, time.time()
        since = int((min(before, self._sampled) - _OVERLAP_SECONDS) * 1e6)
        loads = self._ask(_card_samples, since) or ()
        samples = self._ask(_process_samples, since)
        running = [
            *(self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses_v3) or ()),
            *(self._ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3) or ()),
        ]
        found = {each.pid: Process(each.pid, each.usedGpuMemory) for each in running}
        for each in samples or ():
            old = found.get(each.pid, Process(each.pid))
            other = old.other_work or bool(each.memUtil or each.encUtil or each.decUtil)
            found[each.pid] = old._replace(cores=max(old.cores, each.smUtil), other_work=other)
        blind = samples is None or utilization is None
        return tuple(found.values()), None if blind else max(utilization or 0, 0, *loads)

    def collect(self) -> Gpu | None:
        """The pending answer, or else the last one, marked as such."""
        assert self.pending
        needs_reset = False
        if self.pending.done():
            finished, self.pending = self.pending, None
            try:
                self.last = finished.result()
            except pynvml.NVMLError as error:
                self._complain(f"does not answer: {error}")
                needs_reset = error.value == pynvml.NVML_ERROR_RESET_REQUIRED
            else:
                return self.last
        return self.last and self.last._replace(answers=False, needs_reset=needs_reset)

    def _ask(self, call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(self.handle, *arguments)
        except pynvml.NVMLError as error:
            if error.value in _FATAL:
                raise
            if error.value not in _UNSUPPORTED:
                self._complain(f"fails {call.__name__}, and stays in service: {error}")
            return None

    def _lasting(self, call: Callable[..., Any]) -> Any:
        return self._keep(call.__name__, self._ask(call))

    def _keep(self, fact: str, value: Any) -> Any:
        """A query that fails changes nothing of what we offer."""
        if value is not None:
            self._known[fact] = value
        return self._known.get(fact)

    def _complain(self, complaint: str) -> None:
        if complaint not in self._complaints:
            self._complaints.add(complaint)
            log.warning("Card %d %s", self._index, complaint)


class Nvml:
    """Each card is read in a thread of its own, so one that hangs does not silence the others."""

    def __init__(self, patience: float) -> None:
        pynvml.nvmlInit()
        self._events, self._patience = None, patience
        with suppress(pynvml.NVMLError):
            self._events = pynvml.nvmlEventSetCreate()
        self._cards = [_Card(n, self._events) for n in range(pynvml.nvmlDeviceGetCount())]
        self._threads = ThreadPoolExecutor(_MOST_THREADS)
        self._linked: set[str] = set()
        self._links: Links = {}

    def read(self) -> Reading:
        idle = [card for card in self._cards if not card.pending]
        for card in idle:
            card.pending = self._threads.submit(card.read)
        wait([card.pending for card in idle if card.pending], self._patience)
        found = [(card, gpu) for card in self._cards if (gpu := card.collect())]
        handles = {gpu.uuid: card.handle for card, gpu in found if gpu.answers}
        if handles.keys() - self._linked:
            self._links, self._linked = links.scores(handles), set(handles)
        xids = self._xids()
        gpus = [gpu._replace(xids=tuple(xids[_identity(card.handle)])) for card, gpu in found]
        return Reading(gpus, self._links)

    def _xids(self) -> defaultdict[int | None, list[int]]:
        """By handle, since a card that is lost no longer gives its UUID."""
        found = defaultdict(list)
        with suppress(pynvml.NVMLError):  # The time-out, when there are no more.
            for _ in range(_MOST_EVENTS):
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                found[_identity(event.device)].append(event.eventData)
        return found


def _identity(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _watch_xids(handle: Any, events: Any) -> bool:
    pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, events)
    return True


def _process_samples(handle: Any, since: int) -> list[Any]:
    return _sampled(pynvml.nvmlDeviceGetProcessUtilization, handle, since) or []


def _card_samples(handle: Any, since: int) -> list[int]:
    kind = pynvml.NVML_GPU_UTILIZATION_SAMPLES
    _, samples = _sampled(pynvml.nvmlDeviceGetSamples, handle, kind, since) or (None, ())
    return [each.sampleValue.uiVal for each in samples]


def _sampled(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value not in _NO_SAMPLES:
            raise
        return None


def _recovery_action(handle: Any) -> int:
    [field] = pynvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION])
    if field.nvmlReturn != pynvml.NVML_SUCCESS:
        # A driver that is older than the field calls it an invalid argument.
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return int(field.value.uiVal)


def _numa(pci: Any) -> int | None:
    if pci:
        with suppress(OSError):
            node = int(Path("/sys/bus/pci/devices", links.address(pci), "numa_node").read_text())
            return node if node >= 0 else None
    return None


def _serve(library: str, patience: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # Whatever the library prints goes to the log, and not into our answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        pynvml.nvmlLib = ctypes.CDLL(library)  # By itself it would look only in our own image.
        nvml = Nvml(float(patience))
    except (OSError, pynvml.NVMLError) as error:
        print(json.dumps({"error": str(error)}), file=answers)
        return
    for line in sys.stdin:
        if line.strip():
            print(nvml_mig.answer(line), file=answers)
            continue
        gpus, scores = nvml.read()
        pairs = [(*pair, score) for pair, score in scores.items()]
        print(json.dumps({"gpus": [gpu._asdict() for gpu in gpus], "links": pairs}), file=answers)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
    os._exit(0)  # A thread that hangs in the driver would keep us alive.
