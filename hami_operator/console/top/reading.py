"""What `top` reads of the cluster. It needs nodes only for their MIG profiles."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from immutables import Map

from hami_operator.console import client as api
from hami_operator.console import surveying
from hami_operator.console.client import Client, Forbidden
from hami_operator.console.reports import fresh_reports, with_reports
from hami_operator.console.top.advice import Form, read_form
from hami_operator.formats import Json, reports
from hami_operator.formats.consent import controller
from hami_operator.formats.limits import Defaults, containers, resources
from hami_operator.formats.pods import is_finished, read_pod
from hami_operator.formats.queues import read_queue
from hami_operator.model.activity import Activity
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.pods import Pod

_LIVE_OR_FAILED = "status.phase!=Succeeded"


class Tenant(NamedTuple):
    pod: Pod
    form: Form
    activity: Activity | None
    """None unless its node's report is fresh and has it."""
    controller: str = ""
    """Its UID. A pod's `owner` will not do, since it tells a StatefulSet's pods apart."""
    crashed: bool = False
    """A GPU container of it has restarted or ended in error, perhaps at its memory limit."""
    failed: bool = False
    """It holds nothing any more, and only tells of its workload."""


class Scene(NamedTuple):
    tenants: list[Tenant]
    books: Snapshot
    """Only the namespaces, the queues and the reports."""
    cut: Mapping[str, Card] = Map()
    """By UUID, the cards with profiles that the pods are on, if the user may see their nodes."""


def read_scene(client: Client, defaults: Defaults, namespace: str) -> Scene:
    """An empty namespace means all. Only then are queues read, as their totals would be partial."""
    read = partial(read_tenant, defaults)
    source = surveying.Source(api.PODS, read, namespace, fields=_LIVE_OR_FAILED)
    found = [each for each in surveying.listing(client, source).values.values() if each]
    books, spaces = Snapshot(), _namespaces(client, namespace)
    for body in spaces:
        books = surveying.with_namespace(books, body)
    for body in () if namespace else surveying.queue_bodies(client):
        queue = read_queue(body, defaults.vendors)
        if not spaces:
            named = (body.get("status") or {}).get("namespaces") or ()
            queue = queue._replace(namespaces=(*queue.namespaces, *named))
        books = books.with_queue(queue)
    watched = [each for each in found if not (each.failed or each.pod.vendor)]
    bodies = fresh_reports(client, {each.pod.node for each in watched})
    activities = {node: reports.read_activities(body) for node, body in bodies.items()}
    tenants = [_with_activity(each, activities.get(each.pod.node, {})) for each in found]
    return Scene(tenants, with_reports(books, bodies), _cut_cards(client, defaults, watched))


def _cut_cards(client: Client, defaults: Defaults, tenants: Sequence[Tenant]) -> dict[str, Card]:
    shares = (share for each in tenants for _, own in each.pod.allocation for share in own)
    if any(share.place for share in shares):
        with suppress(Forbidden):
            nodes = surveying.listing(client, surveying.nodes(defaults)).values.values()
            return {card.uuid: card for node in nodes for card in node.cards if card.sizes}
    return {}


def read_tenant(defaults: Defaults, body: Json) -> Tenant | None:
    spec, named = body["spec"], defaults.vendors.resources
    with_cards = {each.name for each, own in containers(spec) if named & resources(own).keys()}
    if not (spec.get("nodeName") and with_cards):
        return None
    pod = read_pod(body, defaults)
    if not (pod.allocation or pod.request.asks):
        return None
    status, owner = body.get("status") or {}, controller(body["metadata"]).get("uid", "")
    runs = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    crashed = any(_has_crashed(each) for each in runs if each["name"] in with_cards)
    return Tenant(pod, read_form(body), None, owner, crashed, is_finished(body))


def _has_crashed(status: Json) -> bool:
    ends = (status.get(key, {}).get("terminated", {}) for key in ("state", "lastState"))
    return bool(status.get("restartCount")) or any(each.get("exitCode") for each in ends)


def _with_activity(tenant: Tenant, activities: Mapping[str, Activity]) -> Tenant:
    found = activities.get(tenant.pod.uid)
    shares = sum(len(grant.shares) for grant in tenant.pod.allocation)
    return tenant._replace(activity=found) if found and len(found.draws) == shares > 0 else tenant


def _namespaces(client: Client, name: str) -> list[Json]:
    try:
        if name:
            return list(filter(None, [client.find(api.NAMESPACES, name)]))
        return list(client.items(api.NAMESPACES))
    except Forbidden:
        return []
