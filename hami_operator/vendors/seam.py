"""The names by which a vendor's device plugin and its users speak to us."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from hami_operator.model.allocations import Instance


@dataclass(frozen=True, eq=False, kw_only=True)
class Vendor:
    word: str
    """As an allocation spells it."""

    # An inventory: two node annotations, a card's modes, and a driver that must not offer it too.
    register: str
    links: str
    shared_mode: str
    partitioned_mode: str
    modes: tuple[str, ...]
    dra_driver: str
    pci_id: str

    # A request: a container's resources, then the pod annotations that select cards.
    count: str
    memory: str
    percent: str
    cores: str
    priority: str
    use_models: str
    ban_models: str
    use_uuids: str
    ban_uuids: str
    use_modes: str
    numa_bind: str

    # An allocation: pod annotations. The plugin adds the last, for the partitions that it makes.
    allocated: str
    to_allocate: str
    instances: str
    read_instances: Callable[[str], tuple[Instance, ...]]

    @cached_property
    def resources(self) -> tuple[str, ...]:
        return self.count, self.memory, self.percent, self.cores, self.priority
