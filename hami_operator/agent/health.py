"""Which cards are fit for new pods, and a record of that which outlasts the agent."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from immutables import Map
from pydantic import TypeAdapter, ValidationError

from hami_operator.agent.drivers import Gpu
from hami_operator.agent.host import boot_id, replace
from hami_operator.agent.settings import Sharing

log = logging.getLogger(__name__)


class Condition(NamedTuple):
    gpu: Gpu
    """The last reading of the card."""
    fault: str = ""
    """Empty while it is healthy."""
    faulted: float = 0
    lasting: bool = False
    """Whether the fault stays, however well the card answers, until it has been reset."""


Inventory = Map[str, Condition]
"""Every card that the agent has seen, by UUID."""


def observe(before: Inventory, gpus: Iterable[Gpu], sharing: Sharing, now: float) -> Inventory:
    """A card that falls silent stays listed as unhealthy, so its pods stay accounted for."""
    silent = {uuid: old.gpu._replace(answers=False, xids=()) for uuid, old in before.items()}
    readings = silent | {gpu.uuid: gpu for gpu in gpus}
    return Map(
        {uuid: _judge(before.get(uuid), gpu, sharing, now) for uuid, gpu in readings.items()}
    )


def _judge(old: Condition | None, gpu: Gpu, sharing: Sharing, now: float) -> Condition:
    xids = set() if "all" in sharing.ignored_xids else set(gpu.xids) - set(sharing.ignored_xids)
    named = f"Xid {', '.join(map(str, sorted(xids)))}"
    if not xids.isdisjoint(sharing.reset_xids):
        return Condition(gpu, f"{named}, after which it needs a reset", now, lasting=True)
    # A driver that asked for a reset and no longer does is the one sign that there has been one.
    if old and old.lasting and not (old.gpu.needs_reset and gpu.answers and not gpu.needs_reset):
        return old._replace(gpu=gpu if gpu.answers else old.gpu._replace(answers=False))
    if gpu.needs_reset:
        return Condition(gpu, "it needs a reset", now)
    if xids or not gpu.answers:
        return Condition(gpu, named if xids else "it does not answer", now)
    if old and old.fault and now - old.faulted < sharing.recovery_seconds:
        return Condition(gpu, old.fault, old.faulted)
    return Condition(gpu)


class Record:
    """The faulty cards, in a file. NVML tells of an Xid once, and of a lost card not at all.

    It holds for one boot, as do the faults and the monotonic clock that dates them.
    """

    _FORM = TypeAdapter(tuple[str, list[Condition]])

    def __init__(self, file: Path) -> None:
        self._file = file
        self._boot = boot_id()

    def load(self) -> Inventory:
        try:
            boot, faulty = self._FORM.validate_json(self._file.read_bytes())
        except FileNotFoundError:
            return Inventory()
        except (OSError, ValidationError):
            log.warning("Cannot read %s, so earlier faults are forgotten", self._file)
            return Inventory()
        return Map({each.gpu.uuid: each for each in faulty if boot == self._boot})

    def store(self, inventory: Inventory) -> None:
        if faulty := [each for each in inventory.values() if each.fault]:
            replace(self._file, self._FORM.dump_json((self._boot, faulty)))
        elif self._file.exists():
            self._file.unlink()
