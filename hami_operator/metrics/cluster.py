"""The series that belong to no one node."""

import platform
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily

from hami_operator import __version__
from hami_operator.cache.freshness import Freshness
from hami_operator.formats.quantities import MIB
from hami_operator.metrics.nodes import ZONE
from hami_operator.model.books import Snapshot
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from hami_operator.model.reservations import Drain
from hami_operator.placement.foreign import misrouted
from hami_operator.placement.quota import spent
from hami_operator.vendors.nvidia import NVIDIA

_Samples = Iterable[tuple[dict[str, str], float]]


def of_vendor(key: str) -> dict[str, str]:
    """The default vendor's series have no such label."""
    return {"vendor": key} if key else {}


def gauge(name: str, text: str, samples: _Samples) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text)
    for labels, value in samples:
        family.add_sample(name, labels, value)
    return family


def book_families(books: Snapshot) -> Iterator[GaugeMetricFamily]:
    waiting = Counter(waiter.refusal.reason for waiter in books.waiting.values())
    yield gauge(
        "hami_operator_waiting_pods",
        "Pods that we refused and that still wait, by their nearest miss.",
        [({"reason": reason}, waiting[reason]) for reason in Reason],
    )
    yield gauge(
        "hami_operator_holds", "Pods given cards and not yet seen bound.", [({}, len(books.holds))]
    )
    seated = sum(uid not in books.charges for uid in books.seats)
    yield gauge("hami_operator_claims", "Waiting pods that room is kept for.", [({}, seated)])
    outside = sum(waiter.pod.outside for waiter in books.waiting.values())
    yield gauge("hami_operator_outside_pods", "Waiting pods behind our gate.", [({}, outside)])
    drains = [each for each in books.reservations.values() if isinstance(each, Drain)]
    kept = {card for d in drains for seat in books.seats_of(d) for card, _ in seat.footprint}
    yield gauge(
        "hami_operator_drains", "Pods or groups that wait for pods to end.", [({}, len(drains))]
    )
    yield gauge("hami_operator_drain_cards", "Cards that are kept for them.", [({}, len(kept))])
    yield gauge(
        "hami_operator_misrouted_pods",
        "Unbound GPU pods that name another scheduler.",
        [({}, len(misrouted(books)))],
    )
    yield from _namespaces(books)
    yield from _quotas(books)


def _namespaces(books: Snapshot) -> Iterator[GaugeMetricFamily]:
    """HAMi's quota series, which know one limit for a namespace: here the tightest unscoped one."""
    used, limits = [], []
    for namespace in sorted({*books.spent, *books.quotas}):
        quotas = [each for each in (books.quotas.get(namespace) or {}).values() if not each.scopes]
        total = spent(books, Quota(namespace, ""))
        for resource, amount, caps in (
            (NVIDIA.memory, total.memory, [quota.memory for quota in quotas]),
            (NVIDIA.cores, total.cores, [quota.cores for quota in quotas]),
        ):
            labels = ZONE | {"namespace": namespace, "quota_name": resource}
            limit = min((cap for cap in caps if cap is not None), default=None)
            used.append((labels | {"limit": str(limit or 0)}, amount))
            if limit is not None:
                limits.append((labels, limit))
    yield gauge("hami_resource_quota_used", "MiB or cores charged to a namespace.", used)
    yield gauge("hami_resource_quota_limit", "A namespace's limit, in MiB or cores.", limits)


def _quotas(books: Snapshot) -> Iterator[GaugeMetricFamily]:
    used, limits = [], []
    for quota in (quota for quotas in books.quotas.values() for quota in quotas.values()):
        total = spent(books, quota)
        for resource, amount, limit, unit in (
            ("memory_bytes", total.memory, quota.memory, MIB),
            ("cores", total.cores, quota.cores, 1),
            ("cards", total.cards, quota.cards, 1),
        ):
            if limit is not None:
                labels = {"namespace": quota.namespace, "quota": quota.name, "resource": resource}
                used.append((labels, amount * unit))
                limits.append((labels, limit * unit))
    yield gauge("hami_operator_quota_used", "What one ResourceQuota's pods are charged.", used)
    yield gauge("hami_operator_quota_limit", "One ResourceQuota's limit.", limits)


def replica_families(
    leading: bool, watches: Mapping[str, Freshness], tasks: int
) -> Iterator[GaugeMetricFamily]:
    build = {
        "version": __version__,
        "revision": "",
        "build_date": "",
        "go_version": "",
        "compiler": f"{sys.implementation.name}-{platform.python_version()}",
        "platform": f"{sys.platform}/{platform.machine()}",
    }
    yield gauge("hami_build_info", "The operator's version.", [(build, 1)])
    yield gauge("hami_operator_leader", "1 on the replica that allocates.", [({}, leading)])
    yield gauge("hami_operator_tasks", "Tasks on the event loop.", [({}, tasks)])
    yield gauge(
        "hami_operator_cache_fresh",
        "1 while a watch is loaded and connected. Nothing is allocated otherwise.",
        [({"kind": kind}, watch.fresh) for kind, watch in watches.items()],
    )
    yield gauge(
        "hami_operator_cache_age_seconds",
        "Time since a watch last heard from the API server.",
        [({"kind": kind}, watch.silence) for kind, watch in watches.items()],
    )
