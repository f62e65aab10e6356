"""Which vendor's cards a pod asks for, and how much of them."""

from collections.abc import Iterable, Sequence

from hami_operator.formats import FormatError, Json
from hami_operator.formats.limits import Defaults, read_limits, resources, to_ask
from hami_operator.formats.quantities import quantity
from hami_operator.model.cards import WHOLE, Size
from hami_operator.model.requests import Ask, Container
from hami_operator.vendors import Vendor, Vendors
from hami_operator.vendors.seam import Annotations, Limits, UnservableError

Members = Sequence[tuple[Container, Json]]


def vendors_asked(given: Iterable[Json], vendors: Vendors) -> list[Vendor]:
    """From the containers' resources, in the table's order."""
    ours = vendors.resources
    return vendors.named_by(
        [n for each in given for n in each if n in ours and each[n] not in ("0", 0)]
    )


def vendor_of(spec: Json, vendors: Vendors) -> Vendor:
    """The default one for a pod that names none. Raises `FormatError` for several."""
    bodies = (*(spec.get("initContainers") or ()), *(spec.get("containers") or ()))
    return only_one(vendors_asked(map(resources, bodies), vendors) or [vendors.default])


def only_one(asked: Sequence[Vendor]) -> Vendor:
    if len(asked) > 1:
        raise FormatError(
            f"the pod has resources of both {asked[0].count} and {asked[1].count} cards, whose "
            "plugins would each end the other's hand-over; remove one kind, or use separate pods"
        )
    return asked[0]


def wants_cards(given: Json, vendor: Vendor) -> bool:
    """Admission adds a missing count. A pod of the default vendor without one gets no card."""
    try:
        if vendor.is_default or (vendor.count in given and not vendor.counts_cores):
            return quantity(given.get(vendor.count, 0)) > 0
        return any(quantity(given.get(name, 0)) > 0 for name in vendor.resources)
    except FormatError:
        return True


def settled(
    body: Json, annotations: Annotations, vendor: Vendor, sizes: Iterable[Size] = ()
) -> Limits:
    """The limits that admission stores for a container that wants another vendor's cards."""
    try:
        return vendor.settle(read_limits(body, vendor.memory_unit, vendor), annotations, sizes)
    except UnservableError as error:
        raise FormatError(f"container {body.get('name')}: {error}") from None


def read_asks(
    members: Members,
    annotations: Annotations,
    vendor: Vendor,
    defaults: Defaults,
    bound: bool = False,
) -> tuple[Ask, ...]:
    """A bound pod is taken as it is: others place pods that we would refuse."""
    if vendor.is_default:
        factor = defaults.memory_factor
        asks = [to_ask(each, read_limits(body, factor, vendor), defaults) for each, body in members]
        return tuple(filter(None, asks))
    askers = [(each, body) for each, body in members if wants_cards(resources(body), vendor)]
    if vendor.only_one and len(askers) > 1 and not bound:
        raise FormatError(
            f"{vendor.maker}'s plugin serves one container of a pod; take {vendor.count} and its "
            f"amounts out of container {askers[1][0].name}"
        )
    return tuple(
        vendor.ask(
            each,
            read_limits(body, vendor.memory_unit, vendor)
            if bound
            else settled(body, annotations, vendor),
            annotations,
        )
        for each, body in askers
    )


def is_plain(members: Members, vendor: Vendor) -> bool:
    """By what the pod says, whatever the settings would make of it on our own nodes."""
    askers = 0
    for _, body in members:
        if not wants_cards(given := resources(body), vendor):
            continue
        if vendor.is_default:
            plain = (
                vendor.memory not in given
                and quantity(given.get(vendor.percent, WHOLE)) == WHOLE
                and quantity(given.get(vendor.cores, WHOLE)) >= WHOLE
            )
        else:
            plain = vendor.is_plain(read_limits(body, vendor.memory_unit, vendor))
        if not plain:
            return False
        askers += 1
    return askers > 0
