"""The operator's books, rebuilt from the API server."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from hami_operator.console import client as api
from hami_operator.console.client import Client, Forbidden, Refused, Resource
from hami_operator.console.surveys import Survey, complaint
from hami_operator.formats import Json, claims, names, publication
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node, read_slice
from hami_operator.formats.pods import LIVE, count_groups, read_pod
from hami_operator.formats.quotas import read_quota
from hami_operator.formats.selectors import read_budget, read_labels
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Group
from hami_operator.model.rosters import takes_part
from hami_operator.scheduling.keeping import with_claims
from hami_operator.scheduling.ledger import Ledger
from hami_operator.vendors.nvidia import NVIDIA


def published(client: Client, namespace: str) -> publication.Publication:
    try:
        body = client.find(api.CONFIG_MAPS, publication.CONFIG_MAP, namespace)
    except Forbidden:  # The right to read it comes with the manifests.
        body = None
    return publication.decode((body or {}).get("data") or {})


def survey(client: Client, defaults: Defaults, planning: bool = False) -> Survey:
    """Raises `Forbidden` with every missing right: part of the pods would give wrong totals."""
    return _survey(client, defaults, "", planning)


def survey_namespace(client: Client, defaults: Defaults, namespace: str) -> Survey:
    """What a member of the namespace may see, with its budgets and the nodes if they may too."""
    return _survey(client, defaults, namespace, planning=True)


def _survey(client: Client, defaults: Defaults, namespace: str, planning: bool) -> Survey:
    unbound: dict[str, Json] = {}
    hidden: set[Resource] = set()

    def pod(body: Json) -> Any:
        if not body["spec"].get("nodeName"):
            unbound[body["metadata"]["uid"]] = body
        return read_pod(body, defaults)

    def extra(resource: Resource, scope: str = "") -> Iterator[Json]:
        try:
            yield from client.items(resource, scope)
        except Forbidden:
            if not namespace:
                raise
            hidden.add(resource)

    *lists, slices = _together(
        (read_node, extra(api.NODES)),
        (pod, client.items(api.PODS, namespace, fieldSelector=LIVE)),
        (lambda body: read_quota(body, defaults), client.items(api.QUOTAS, namespace)),
        (read_budget, extra(api.BUDGETS, namespace) if planning else ()),
        (lambda body: (body["metadata"]["name"], read_slice(body)), _slices(client)),
    )
    books = Snapshot.of(*lists)
    for name, node in slices:
        books = books.with_slice(name, node)
    ledger, now = Ledger(books), client.now.timestamp()
    ledger.age(now)
    rules = (peers for pod in books.pods.values() for peers in (*pod.hosts.apart, *pod.hosts.near))
    if planning and any(peers.namespace_selector for peers in rules):
        with suppress(Forbidden):  # A namespace is then known by its name alone.
            for body in client.items(api.NAMESPACES):
                ledger.see_namespace(body["metadata"]["name"], read_labels(body["metadata"]))
    stored = (claims.read_claim(body, books.pods[uid]) for uid, body in unbound.items())
    live = (claim for claim in stored if claim and takes_part(claim.seat.pod))
    books = with_claims(ledger.books, live, now)
    complaints = {uid: complaint(body) for uid, body in unbound.items()}
    return Survey(books, complaints, client.now, namespace, api.NODES not in hidden)


def _slices(client: Client) -> Iterator[Json]:
    """None on a cluster without DRA, or for a user who may not see it."""
    with suppress(Forbidden, Refused):
        served = client.call("/apis/resource.k8s.io", "get resource.k8s.io")
        slices = Resource("resourceslices", served["name"], served["preferredVersion"]["version"])
        yield from client.items(slices, fieldSelector=f"spec.driver={NVIDIA.dra_driver}")


def _together(*lists: tuple[Callable[[Json], Any], Iterable[Json]]) -> list[list[Any]]:
    with ThreadPoolExecutor(len(lists)) as pool:
        reads = [pool.submit(lambda each: list(map(*each)), each) for each in lists]
    errors = (read.exception() for read in reads)
    if missing := [error.permissions[0] for error in errors if isinstance(error, Forbidden)]:
        raise Forbidden(*missing)
    return [read.result() for read in reads]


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
