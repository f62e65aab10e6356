"""AWS Neuron: devices of two cores, whose allocation has a mask of the cores taken."""

from collections.abc import Iterable

from hami_operator.model.allocations import Share
from hami_operator.model.cards import Card, Size, Wiring
from hami_operator.model.marks import mark, numbers
from hami_operator.model.requests import Ask, Container
from hami_operator.vendors.seam import (
    Annotations,
    Bound,
    Json,
    Limits,
    Site,
    UnservableError,
    Vendor,
    joined,
)

CORES = 2
_SIZES = (Size("core", 1, 1, places=(mark(0), mark(1))), Size("device", 2, 2, places=(mark(0, 1),)))
_IDS, _RESOURCE = "AWS_NEURON_IDS", "NEURON_RESOURCE_TYPE"


class Neuron(Vendor):
    """An ask has `cores` only if the container counted in cores."""

    @property
    def quota_resources(self) -> tuple[str, str, str]:
        return "", self.cores, ""

    def card(self, card: Card, entry: Json, site: Site) -> Card | None:
        if site.capacity.get(self.cores) != CORES * site.capacity[self.count]:
            return None
        # Trainium's devices are wired as a torus, and Inferentia's as a ring.
        is_ring = "inf" in site.labels.get("node.kubernetes.io/instance-type", "")
        return card._replace(
            vendor=self.key,
            model=self.word,
            memory=CORES,
            cores=CORES,
            slots=CORES,
            sizes=_SIZES,
            wiring=Wiring.RUNS if is_ring else Wiring.BLOCKS,
        )

    def settle(self, limits: Limits, annotations: Annotations, sizes: Iterable[Size]) -> Limits:
        if not limits.cards and (cores := limits.cores or 0) > 1 and cores % CORES:
            raise UnservableError(f"{self.cores} is {cores}; write 1, or a multiple of {CORES}")
        return limits

    def ask(self, container: Container, limits: Limits, annotations: Annotations) -> Ask:
        if limits.cards or not limits.cores:
            return Ask(container, limits.cards or 1, CORES, vendor=self.key)
        each = min(limits.cores, CORES)
        return Ask(container, -(-limits.cores // CORES), each, cores=each, vendor=self.key)

    def is_plain(self, limits: Limits) -> bool:
        return True

    def written(self, share: Share, ask: Ask, card: Card) -> tuple[int, int]:
        return 0, sum(1 << core for core in numbers(share.marks))

    def charged(self, written: Share, ask: Ask, annotations: Annotations) -> Share:
        cores = [core for core in range(CORES) if written.cores >> core & 1] or [*range(CORES)]
        return Share(written.card, len(cores), len(cores), mark(*cores))

    def extras(self, bound: Bound) -> dict[str, str]:
        found = super().extras(bound)
        shares = [share for grant in bound.allocation for share in grant.shares]
        indexes = [bound.cards[share.card].index for share in shares]
        if any(ask.cores for ask in bound.request.asks):
            found[_RESOURCE] = self.cores
            pairs = zip(indexes, shares, strict=True)
            indexes = [CORES * at + core for at, share in pairs for core in numbers(share.marks)]
        found[_IDS] = joined(dict.fromkeys(indexes))
        return found


NEURON = Neuron(
    word="AWSNeuron",
    maker="AWS Neuron",
    card_name="{node}-AWSNeuron-{index}",
    has_stock_plugin=True,
    count="aws.amazon.com/neuron",
    cores="aws.amazon.com/neuroncore",
    whole_cores=CORES,
    counts_cores=True,
    use_uuids="aws.amazon.com/use-neuron-uuid",
    ban_uuids="aws.amazon.com/nouse-neuron-uuid",
    allocated="hami.io/aws-neuron-devices-allocated",
    patterns={
        "NEURON_ALLOC_TIME": "{nanoseconds}",
        "aws.amazon.com/predicate-node": "{node}",
    },
    coded=(_IDS, _RESOURCE),
    lock="",
    flags=("NEURON_ALLOCATED",),
    rewritten=("NEURON_ALLOC_TIME",),
)
