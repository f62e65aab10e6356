"""The operator's books, rebuilt from the API server."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from http import HTTPStatus
from itertools import chain
from typing import Any, NamedTuple

from hami_operator.console import client as api
from hami_operator.console.client import Client, Forbidden, Refused, Resource
from hami_operator.console.reports import with_idleness
from hami_operator.console.states import with_stock_plugins
from hami_operator.console.surveys import Survey, complaint
from hami_operator.formats import Json, claims, names, publication
from hami_operator.formats.consent import read_consent
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node, read_slice
from hami_operator.formats.pods import LIVE, count_groups, read_pod
from hami_operator.formats.queues import read_queue
from hami_operator.formats.quotas import read_quotas
from hami_operator.formats.selectors import read_budget, read_labels
from hami_operator.model.books import Snapshot
from hami_operator.model.idleness import Consent
from hami_operator.model.pods import Group, Pod
from hami_operator.model.reservations import Claim
from hami_operator.model.rosters import takes_part
from hami_operator.scheduling.claims import with_claims, with_late_vacancies
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.vacancies import without_filled
from hami_operator.vendors import Vendor, Vendors

_SLICES = "resourceslices"


class Source(NamedTuple):
    """One kind of object that the books are made from."""

    resource: Resource
    read: Callable[[Json], Any]
    namespace: str = ""
    fields: str = ""
    labels: str = ""
    optional: bool = False
    """The books do without it if the user may not list it."""

    @property
    def selectors(self) -> dict[str, str]:
        return {"fieldSelector": self.fields, "labelSelector": self.labels}


class Listing(NamedTuple):
    source: Source
    values: dict[str, Any]
    """What the source has read of each object, by UID."""
    version: str


class _Sighting(NamedTuple):
    pod: Pod
    complaint: str = ""
    claim: Claim | None = None


def published(client: Client, namespace: str) -> publication.Publication:
    try:
        body = client.find(api.CONFIG_MAPS, publication.CONFIG_MAP, namespace)
    except Forbidden:  # The right to read it comes with the manifests.
        body = None
    return publication.decode((body or {}).get("data") or {})


def survey(client: Client, defaults: Defaults, planning: bool = False) -> Survey:
    """Raises `Forbidden` with every missing right: part of the pods would give wrong totals."""
    sources = [nodes(defaults), *tenants(defaults), *slices(client, defaults)]
    if not planning:
        return as_of(assemble(list_all(client, sources), client.now, defaults.vendors), client.now)
    return _for_planning(client, defaults, [*sources, Source(api.BUDGETS, read_budget)])


def survey_namespace(client: Client, defaults: Defaults, namespace: str) -> Survey:
    """What a member of the namespace may see, with its budgets and the nodes if they may too."""
    extras = nodes(defaults), Source(api.BUDGETS, read_budget, namespace), *slices(client, defaults)
    optional = (each._replace(optional=True) for each in extras)
    return _for_planning(client, defaults, [*tenants(defaults, namespace), *optional], namespace)


def _for_planning(
    client: Client, defaults: Defaults, sources: Sequence[Source], namespace: str = ""
) -> Survey:
    # Without the right to list them, a namespace is known by its name alone.
    more = [Source(api.NAMESPACES, lambda body: body, optional=True), *_queues(client)]
    found = assemble(list_all(client, [*sources, *more]), client.now, defaults.vendors)
    books = found.books
    with suppress(Forbidden):
        if namespace and not books.namespaces and (own := client.find(api.NAMESPACES, namespace)):
            books = books.with_consent(namespace, _consent(own))
    return as_of(found._replace(books=with_idleness(client, books)), client.now)


def with_namespace(books: Snapshot, body: Json) -> Snapshot:
    name = body["metadata"]["name"]
    return books.with_namespace(name, read_labels(body["metadata"])).with_consent(
        name, _consent(body)
    )


def _consent(body: Json) -> Consent:
    return read_consent(body["metadata"].get("annotations") or {})


def _queues(client: Client) -> list[Source]:
    """None without the definition. A list could not tell: it would be forbidden first."""
    resource = api.GPU_QUEUES
    try:
        served = client.call(f"/apis/{resource.group}/{resource.version}", f"get {resource.group}")
    except Refused as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return []
        raise
    plurals = {each["name"] for each in served["resources"]}
    return [Source(resource, lambda body: body)] if resource.plural in plurals else []


def queue_bodies(client: Client) -> list[Json]:
    return [body for source in _queues(client) for body in client.items(source.resource)]


def nodes(defaults: Defaults, labels: str = "") -> Source:
    return Source(api.NODES, partial(read_node, vendors=defaults.vendors), labels=labels)


def live_pods(defaults: Defaults, namespace: str = "") -> Source:
    return Source(api.PODS, partial(_sight, defaults), namespace, fields=LIVE)


def tenants(defaults: Defaults, namespace: str = "") -> list[Source]:
    """The pods and quotas, which are all that a quota's use depends on."""
    return [
        live_pods(defaults, namespace),
        Source(api.QUOTAS, lambda body: read_quotas(body, defaults), namespace),
    ]


def slices(client: Client, defaults: Defaults) -> list[Source]:
    """None on a cluster without DRA."""
    try:
        served = client.call("/apis/resource.k8s.io", "get resource.k8s.io")
    except (Forbidden, Refused):
        return []
    resource = Resource(_SLICES, served["name"], served["preferredVersion"]["version"])
    read, driver = partial(_slice, defaults.vendor), defaults.vendor.dra_driver
    return [Source(resource, read, fields=f"spec.driver={driver}", optional=True)]


def _slice(vendor: Vendor, body: Json) -> tuple[str, str | None]:
    return body["metadata"]["name"], read_slice(body, vendor)


def _sight(defaults: Defaults, body: Json) -> _Sighting:
    pod = read_pod(body, defaults)
    if pod.node:
        return _Sighting(pod)
    return _Sighting(pod, complaint(body), claims.read_claim(body, pod))


def listing(client: Client, source: Source) -> Listing:
    values: dict[str, Any] = {}
    for page in client.pages(source.resource, source.namespace, **source.selectors):
        values |= {body["metadata"]["uid"]: source.read(body) for body in page["items"] or ()}
    return Listing(source, values, page["metadata"]["resourceVersion"])


def list_all(client: Client, sources: Sequence[Source]) -> list[Listing]:
    """Raises `Forbidden` with every missing right."""
    with ThreadPoolExecutor(len(sources)) as pool:
        reads = [pool.submit(listing, client, source) for source in sources]
    found, missing = [], list[str]()
    for source, read in zip(sources, reads, strict=True):
        try:
            found.append(read.result())
        except Forbidden as error:
            missing += () if source.optional else error.permissions
        except Refused:
            if source.resource.plural != _SLICES:  # Its group can be served without it.
                raise
    if missing:
        raise Forbidden(*missing)
    return found


def assemble(listings: Iterable[Listing], now: datetime, vendors: Vendors) -> Survey:
    by_kind: Mapping[str, Listing] = {each.source.resource.plural: each for each in listings}

    def values(plural: str) -> Iterable[Any]:
        return by_kind[plural].values.values() if plural in by_kind else ()

    seen: Iterable[_Sighting] = values(api.PODS.plural)
    books = Snapshot.of(
        values(api.NODES.plural),
        (each.pod for each in seen),
        chain.from_iterable(values(api.QUOTAS.plural)),
        values(api.BUDGETS.plural),
    )
    books = with_stock_plugins(books)
    for name, node in values(_SLICES):
        books = books.with_slice(name, node)
    for body in values(api.NAMESPACES.plural):
        books = with_namespace(books, body)
    queues, namespace = (
        list(values(api.GPU_QUEUES.plural)),
        by_kind[api.PODS.plural].source.namespace,
    )
    for body in () if namespace else queues:
        queue = read_queue(body, vendors)
        if queue.selector is not None and not books.namespaces:
            selected = (body.get("status") or {}).get("namespaces") or ()
            queue = queue._replace(namespaces=tuple(selected), selector=None)
        books = books.with_queue(queue)
    live = [each.claim for each in seen if each.claim and takes_part(each.pod)]
    books = with_late_vacancies(books, now.timestamp())
    return Survey(
        without_filled(with_claims(books, live, now.timestamp())),
        {each.pod.uid: each.complaint for each in seen if not each.pod.node},
        now,
        namespace,
        api.NODES.plural in by_kind,
        queues,
        {each.victim: each for claim in live for each in claim.replacements},
        vendors,
    )


def as_of(found: Survey, now: datetime) -> Survey:
    """With what follows from the time alone: a pod that is late to leave counts differently."""
    ledger = Ledger(found.books)
    ledger.age(now.timestamp())
    return found._replace(books=ledger.books, now=now)


def with_members(client: Client, defaults: Defaults, books: Snapshot, group: Group) -> Snapshot:
    """Add the group's pods, the succeeded ones too. It takes rights in its namespace only."""
    succeeded = []
    selector = f"{names.GROUP_LABEL}={group.name}"
    for body in client.items(api.PODS, group.namespace, labelSelector=selector):
        pod, phase = read_pod(body, defaults), body["status"].get("phase")
        if phase == "Succeeded":
            succeeded.append(body)
        elif phase != "Failed" and pod.uid not in books.pods:
            books = books.with_pod(pod)
    return books._replace(finished=books.finished.update(count_groups(succeeded)))
