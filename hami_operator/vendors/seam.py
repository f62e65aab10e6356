"""The names and rules by which a vendor's device plugin and its users speak to us."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

from hami_operator.model.allocations import Allocation, Instance, Share
from hami_operator.model.cards import WHOLE, Card, Size, Wiring
from hami_operator.model.requests import ONE_UNIT, Ask, Bond, Container, Request

Json = dict[str, Any]
Annotations = Mapping[str, str]

MUTEX = "hami.io/mutex.lock"


class UnservableError(ValueError):
    """A request that the vendor's plugin could not serve. The message gives the remedy."""


class Limits(NamedTuple):
    """As written, with memory in MiB. None is unset."""

    cards: int | None = None
    memory: int | None = None
    percent: int | None = None
    cores: int | None = None


class Site(NamedTuple):
    """What a node says besides its inventory."""

    name: str
    labels: Annotations
    annotations: Annotations
    capacity: Mapping[str, int]
    """Of the vendor's resources."""


class Bound(NamedTuple):
    """A pod at the moment of its Binding."""

    request: Request
    allocation: Allocation
    containers: int
    node: str
    cards: Mapping[str, Card]
    """The node's, by UUID."""
    nanoseconds: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Vendor:
    """An empty name is one that the vendor does not have."""

    word: str
    """As an allocation spells it. No two rows have the same."""
    maker: str
    is_default: bool = False

    # An inventory is a node annotation, or else cards that are named after the node's capacity.
    register: str = ""
    card_name: str = ""
    """A pattern with `node` and `index`."""
    slots: int = 1
    """Of each such card. With more than one, the capacity is in cores and memory."""
    has_stock_plugin: bool = False
    """The maker's own plugin offers the count too, and then needs nothing of us."""
    most_devices: int = 2**31
    """The driver has handles for only so many shares on a node."""
    wiring: Wiring = Wiring.ANY
    group: str = ""
    """The key under a card's `custominfo` that names its network or board."""
    links: str = ""
    shared_mode: str = ""
    partitioned_mode: str = ""
    modes: tuple[str, ...] = ()
    dra_driver: str = ""
    pci_id: str = ""

    # A request: a container's resources and their units.
    count: str
    memory: str = ""
    percent: str = ""
    cores: str = ""
    priority: str = ""
    memory_unit: int = 1
    """In MiB."""
    gigabytes_below: int = 0
    """A quota's memory below this number is in GB, as a pod's is."""
    reads_bytes: bool = False
    """Its plugin understands a memory limit such as 2500Mi."""
    whole_cores: int = WHOLE
    counts_cores: bool = False
    """Cores are another way to count cards, and no amount of each."""
    usual_cores: int = 0
    """For a container that names none."""
    cores_in_units: bool = False
    """An allocation has compute units where a request has a percentage."""
    ladder: tuple[Size, ...] = ()
    """Memory is rounded up to one of these. The last is the whole card."""
    allowed_memory: tuple[int, ...] = ()
    """In the vendor's units. Any other amount is refused."""
    several_are_whole: bool = False
    """A container with several cards has all their cores, and its limit is the total."""
    memory_is_total: bool = False
    """So it is with their memory, and with one card if no memory is named."""
    binds_on_one: bool = False
    """The plugin applies limits only to a container with one card, and part of its memory."""
    only_one: bool = False
    """The plugin serves one card for one container of a pod."""
    only_first: bool = False
    """The annotations are for a pod's first container, which is no init container."""
    skips_inits: bool = False
    """The plugin looks only at app containers, and would give an init container another's."""
    needs_amounts: bool = False
    """The kubelet calls the plugin for the memory and for the cores, and it needs both calls."""
    bond: Bond = Bond.NONE

    # What admission adds.
    name_variable: str = ""
    """It tells a container its own name."""
    hiding_variable: str = ""
    """It is blanked in a pod's containers that ask for no card."""
    variables: tuple[str, ...] = ()
    """The plugin's own, which are removed: a container's would override them."""
    runtime_class: str = ""
    several_key: str = ""
    """The annotation that repeats a count above 1."""

    # The pod annotations that select cards.
    use_models: str = ""
    ban_models: str = ""
    use_uuids: str = ""
    ban_uuids: str = ""
    second_lists: tuple[str, ...] = ()
    """Another such pair of lists of UUIDs. A card must pass both."""
    use_modes: str = ""
    numa_bind: str = ""
    options: tuple[str, ...] = ()
    """Those that a row's own methods read."""
    companies: tuple[tuple[str, str], ...] = ()
    """Annotations, each of which would let a pod share a card with other pods."""

    # An allocation: pod annotations. The plugin completes `instances` when it has made them.
    allocated: str
    to_allocate: str = ""
    instances: str = ""
    writes_model: bool = False
    """In the place of `word`."""
    nominal: tuple[int, int] = (0, 0)
    """The memory and cores that are written for a card that is shared only by count."""
    patterns: Mapping[str, str] = field(default_factory=dict)
    """More annotations. See `extras` for the fields."""
    coded: tuple[str, ...] = ()
    """The keys that a row's own `extras` adds to those."""

    # A hand-over ends when the plugin says so in one of these ways, or when the pod starts.
    lock: str = MUTEX
    """The node annotation that is held meanwhile."""
    flags: tuple[str, ...] = ()
    """It turns one of these pod annotations from false to true."""
    empties_allocated: bool = False
    """It empties that string, and not the one to allocate."""
    rewritten: tuple[str, ...] = ()
    """The other annotations of an allocation that it may change."""
    records: tuple[str, ...] = ()
    """Those that it adds. It believes them on any pod of its node."""

    @cached_property
    def key(self) -> str:
        """The model's name for it."""
        return "" if self.is_default else self.word

    @cached_property
    def resources(self) -> tuple[str, ...]:
        return tuple(
            filter(None, (self.count, self.memory, self.percent, self.cores, self.priority))
        )

    @cached_property
    def written_keys(self) -> tuple[str, ...]:
        """The pod annotations of an allocation."""
        strings = filter(None, (self.allocated, self.to_allocate, self.instances))
        return *strings, *self.patterns, *self.flags, *self.coded, *self.records

    @cached_property
    def choice_keys(self) -> tuple[str, ...]:
        """The pod annotations that users write."""
        lists = self.use_models, self.ban_models, self.use_uuids, self.ban_uuids
        return tuple(
            filter(
                None, (*lists, *self.second_lists, self.use_modes, self.numa_bind, *self.options)
            )
        )

    @property
    def stock_resources(self) -> tuple[str, ...]:
        """Those that the maker's own plugin offers."""
        if not self.has_stock_plugin:
            return ()
        return self.resources if self.counts_cores else (self.count,)

    @property
    def quota_resources(self) -> tuple[str, str, str]:
        """Those for memory, cores and cards that the books count in the resource's own terms."""
        return self.memory, self.cores, self.count

    def entries(self, stored: Any, site: Site) -> Any:
        """A registration's JSON in the usual form, which is checked afterwards."""
        return stored

    def card(self, card: Card, entry: Json, site: Site) -> Card | None:
        """With what the usual form has no field for. None for one that we cannot serve."""
        info = entry.get("custominfo")
        group = info.get(self.group) if self.group and isinstance(info, dict) else None
        return card._replace(
            vendor=self.key,
            model=card.model or self.word,
            memory=card.memory if self.memory else card.slots,
            cores=self.whole_cores,
            units=card.cores if self.cores_in_units else 0,
            wiring=self.wiring,
            group="" if group is None else str(group),
        )

    def settle(self, limits: Limits, annotations: Annotations, sizes: Iterable[Size]) -> Limits:
        """The limits of a container that wants a card, as admission stores them.

        `sizes` are those that the cluster's cards offer. A second pass changes nothing.
        """
        cards, memory, _, cores = limits
        cards = cards or 1
        if self.only_one and cards > 1:
            raise UnservableError(
                f"{self.maker}'s plugin gives a container one card; write {self.count}: 1"
            )
        if self.cores_in_units and cores is not None and not 0 < cores <= WHOLE:
            raise UnservableError(f"{self.cores} is {cores}; write a percentage from 1 to {WHOLE}")
        if self.memory_is_total and (cards > 1 or not memory):
            whole = self.allowed_memory[-1] * self.memory_unit
            return Limits(cards, cards * whole, None, cards * self.whole_cores)
        if memory and self.allowed_memory and memory // self.memory_unit not in self.allowed_memory:
            allowed = ", ".join(map(str, self.allowed_memory))
            raise UnservableError(
                f"{self.memory} is in units of {self.memory_unit} MiB; write one of {allowed}"
            )
        if self.several_are_whole and cards > 1:
            cores = cards * self.whole_cores
        return Limits(cards, memory and self.rung(memory).memory, None, cores)

    def rung(self, memory: int) -> Size:
        """The step of the ladder that holds so much, or else the whole card."""
        if not self.ladder:
            return Size("", memory)
        return next((size for size in self.ladder if size.memory >= memory), self.ladder[-1])

    def ask(self, container: Container, limits: Limits, annotations: Annotations) -> Ask:
        """The limits are settled, unless the pod is one that somebody else has placed."""
        cards = limits.cards or 1
        if not self.memory:
            return Ask(container, cards, 1, vendor=self.key)
        memory = (limits.memory or 0) // (cards if self.memory_is_total else 1)
        cores = min(self.usual_cores if limits.cores is None else limits.cores, self.whole_cores)
        return Ask(container, cards, memory, WHOLE, cores, self.key)

    def is_plain(self, limits: Limits) -> bool:
        """Whether the maker's own plugin would give the container what it asks for."""
        whole = self.ladder[-1].memory if self.ladder else None
        amounts = limits.memory in (None, whole) and limits.cores in (None, self.whole_cores)
        return self.has_stock_plugin and amounts

    def modes_asked(self, annotations: Annotations) -> tuple[str, ...]:
        """For a vendor without `use_modes`."""
        return ()

    def annotate(self, request: Request, annotations: Annotations) -> dict[str, str]:
        """What admission adds to the pod's annotations."""
        most = max(ask.cards for ask in request.asks)
        return {self.several_key: str(most)} if self.several_key and most > 1 else {}

    def written(self, share: Share, ask: Ask, card: Card) -> tuple[int, int]:
        """The memory and cores in the allocation string."""
        if not self.memory:
            return self.nominal
        return share.memory, max(1, ask.cores * card.units // WHOLE) if card.units else share.cores

    def charged(self, written: Share, ask: Ask, annotations: Annotations) -> Share:
        """The reverse of `written`."""
        if not self.memory:
            return Share(written.card, 1, 0)
        if self.cores_in_units:
            return written._replace(cores=max(ask.cores, ONE_UNIT * (written.cores == 1)))
        return written._replace(marks=ask.badge)

    def extras(self, bound: Bound) -> dict[str, str]:
        """The annotations besides the allocation strings. They have room for one container."""
        shares = bound.allocation[-1].shares
        fields = {
            "node": bound.node,
            "seconds": bound.nanoseconds // 10**9,
            "nanoseconds": bound.nanoseconds,
            "indexes": joined(bound.cards[share.card].index for share in shares),
            "cores": shares[0].cores,
            "memory": shares[0].memory // self.memory_unit,
        }
        found = {key: pattern.format_map(fields) for key, pattern in self.patterns.items()}
        return found | dict.fromkeys(self.flags, "false")

    def entry(self, card: Card) -> Json:
        """The reverse of `card`, for the registrations that we write."""
        return {}

    def with_places(self, allocation: Allocation, text: str) -> Allocation:
        """From the annotation `instances`."""
        return allocation

    def read_instances(self, text: str) -> tuple[Instance, ...]:
        return ()


class Pair(TypedDict):
    allocated: str
    to_allocate: str


class Lists(TypedDict):
    use_uuids: str
    ban_uuids: str


def pair(name: str) -> Pair:
    stem = f"hami.io/{name}-devices"
    return Pair(allocated=f"{stem}-allocated", to_allocate=f"{stem}-to-allocate")


def lists_under(domain: str) -> Lists:
    return Lists(use_uuids=f"{domain}/use-gpuuuid", ban_uuids=f"{domain}/nouse-gpuuuid")


def lists_of(chip: str) -> Lists:
    return Lists(use_uuids=f"hami.io/use-{chip}-uuid", ban_uuids=f"hami.io/no-use-{chip}-uuid")


def joined(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def chosen(annotations: Annotations, key: str, words: Sequence[str]) -> str:
    """Empty if it is not set. The plugin reads it too, so it must be spelled exactly."""
    if (word := annotations.get(key, "")) and word not in words:
        raise UnservableError(f"{key} is {word[:60]!r}; write {' or '.join(words)}")
    return word
