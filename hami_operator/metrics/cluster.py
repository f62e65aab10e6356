"""The series that belong to no one node."""

import platform
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily

from hami_operator import __version__
from hami_operator.cache.freshness import Freshness
from hami_operator.formats.quantities import MIB
from hami_operator.metrics.nodes import ZONE, of_vendor
from hami_operator.model.books import Snapshot
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from hami_operator.model.reservations import Drain
from hami_operator.placement.foreign import misrouted
from hami_operator.placement.quota import spent
from hami_operator.vendors import Vendors

_Samples = Iterable[tuple[dict[str, str], float]]


def gauge(name: str, text: str, samples: _Samples) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text)
    for labels, value in samples:
        family.add_sample(name, labels, value)
    return family


def book_families(books: Snapshot, vendors: Vendors) -> Iterator[GaugeMetricFamily]:
    present = {"", *(card.vendor for card in books.tree.cards)}

    def count(name: str, text: str, keys: Iterable[str]) -> GaugeMetricFamily:
        """Each of the keys is one pod's or card's vendor."""
        counts = Counter(keys)
        return gauge(name, text, ((of_vendor(v), counts[v]) for v in sorted({*present, *counts})))

    waiting = Counter((each.pod.vendor, each.refusal.reason) for each in books.waiting.values())
    yield gauge(
        "hami_operator_waiting_pods",
        "Pods that we refused and that still wait, by their nearest miss.",
        (
            ({"reason": reason} | of_vendor(vendor), waiting[vendor, reason])
            for vendor in sorted(present.union(vendor for vendor, _ in waiting))
            for reason in Reason
        ),
    )
    held = (books.charges[uid].pod.vendor for uid in books.holds)
    yield count("hami_operator_holds", "Pods given cards and not yet seen bound.", held)
    seated = (s.charge.pod.vendor for uid, s in books.seats.items() if uid not in books.charges)
    yield count("hami_operator_claims", "Waiting pods that room is kept for.", seated)
    outside = (each.pod.vendor for each in books.waiting.values() if each.pod.outside)
    yield count("hami_operator_outside_pods", "Waiting pods behind our gate.", outside)
    drains = [books.seats_of(r) for r in books.reservations.values() if isinstance(r, Drain)]
    # A group's launcher has no cards, and so counts as the default vendor's.
    draining = (max((seat.pod.vendor for seat in seats), default="") for seats in drains)
    yield count("hami_operator_drains", "Pods or groups that wait for pods to end.", draining)
    kept = {(s.node, card): s.pod.vendor for d in drains for s in d for card, _ in s.footprint}
    yield count("hami_operator_drain_cards", "Cards that are kept for them.", kept.values())
    yield count(
        "hami_operator_misrouted_pods",
        "Unbound GPU pods that name another scheduler.",
        (pod.vendor for pod in misrouted(books)),
    )
    yield from _namespaces(books, vendors)
    yield from _quotas(books)


def _namespaces(books: Snapshot, vendors: Vendors) -> Iterator[GaugeMetricFamily]:
    """HAMi's quota series, which know one limit for a namespace: here the tightest unscoped one."""
    payers = {(space, traits.vendor) for space, each in books.spent.items() for traits in each}
    payers |= {(space, q.vendor) for space, each in books.quotas.items() for q in each.values()}
    used, limits = [], []
    for namespace, key in sorted(payers):
        vendor, total = vendors[key], spent(books, Quota(namespace, "", vendor=key))
        quotas = (books.quotas.get(namespace) or {}).values()
        plain = [each for each in quotas if each.vendor == key and not each.scopes]
        for side, unit in enumerate((vendor.memory_unit, 1)):
            if not (resource := vendor.quota_resources[side]):
                continue
            labels = ZONE | {"namespace": namespace, "quota_name": resource}
            caps = (cap // unit for each in plain if (cap := each.limits[side]) is not None)
            limit = min(caps, default=None)
            used.append((labels | {"limit": str(limit or 0)}, total[side] / unit))
            if limit is not None:
                limits.append((labels, limit))
    yield gauge("hami_resource_quota_used", "A namespace's charge, in the resource's units.", used)
    yield gauge("hami_resource_quota_limit", "A namespace's limit, in the same units.", limits)


def _quotas(books: Snapshot) -> Iterator[GaugeMetricFamily]:
    used, limits = [], []
    for quota in (quota for quotas in books.quotas.values() for quota in quotas.values()):
        total = spent(books, quota)
        own = {"namespace": quota.namespace, "quota": quota.name} | of_vendor(quota.vendor)
        for resource, amount, limit, unit in (
            ("memory_bytes", total.memory, quota.memory, MIB),
            ("cores", total.cores, quota.cores, 1),
            ("cards", total.cards, quota.cards, 1),
        ):
            if limit is not None:
                used.append((own | {"resource": resource}, amount * unit))
                limits.append((own | {"resource": resource}, limit * unit))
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
