"""What `top` reads of the cluster. It needs no node, and builds no books of cards."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from hami_operator.console import client as api
from hami_operator.console import surveying
from hami_operator.console.client import Client, Forbidden
from hami_operator.console.reports import fresh_reports, with_reports
from hami_operator.console.top.advice import Form, read_form
from hami_operator.formats import Json, reports
from hami_operator.formats.consent import controller
from hami_operator.formats.limits import Defaults, containers, resources
from hami_operator.formats.pods import LIVE, read_pod
from hami_operator.formats.queues import read_queue
from hami_operator.model.activity import Activity
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod


class Tenant(NamedTuple):
    pod: Pod
    form: Form
    activity: Activity | None
    """None unless its node's report is fresh and has it."""
    controller: str = ""
    """Its UID. A pod's `owner` will not do, since it tells a StatefulSet's pods apart."""


class Scene(NamedTuple):
    tenants: list[Tenant]
    books: Snapshot
    """Only the namespaces, the queues and the reports."""


def read_scene(client: Client, defaults: Defaults, namespace: str) -> Scene:
    """An empty namespace means all. Only then are queues read, as their totals would be partial."""
    source = surveying.Source(api.PODS, partial(read_tenant, defaults), namespace, fields=LIVE)
    found = [each for each in surveying.listing(client, source).values.values() if each]
    books, spaces = Snapshot(), _namespaces(client, namespace)
    for body in spaces:
        books = surveying.with_namespace(books, body)
    for body in () if namespace else surveying.queue_bodies(client):
        queue = read_queue(body)
        if not spaces:
            named = (body.get("status") or {}).get("namespaces") or ()
            queue = queue._replace(namespaces=(*queue.namespaces, *named))
        books = books.with_queue(queue)
    bodies = fresh_reports(client, {each.pod.node for each in found})
    activities = {node: reports.read_activities(body) for node, body in bodies.items()}
    tenants = [_with_activity(each, activities.get(each.pod.node, {})) for each in found]
    return Scene(tenants, with_reports(books, bodies))


def read_tenant(defaults: Defaults, body: Json) -> Tenant | None:
    spec, count = body["spec"], defaults.vendor.count
    if not spec.get("nodeName") or not any(count in resources(c) for _, c in containers(spec)):
        return None
    pod = read_pod(body, defaults)
    if not (pod.allocation or pod.request.asks):
        return None
    return Tenant(pod, read_form(body), None, controller(body["metadata"]).get("uid", ""))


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
