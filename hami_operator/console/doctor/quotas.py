"""ResourceQuotas that limit less than they seem to."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from hami_operator.console import client as api
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import Installation
from hami_operator.console.text import counted, some
from hami_operator.formats import Json
from hami_operator.formats.limits import Defaults
from hami_operator.formats.quotas import counted_keys, read_quotas
from hami_operator.model.quotas import Quota
from hami_operator.vendors import Vendor, Vendors

_MEANT_FOR_US = re.compile(r"\bn[vi]\w+\.\w+/|\bhami\b|gpu-?(mem|cor)", re.I)
_KUBERNETES_OWN = re.compile(r"^count/|\.k8s\.io/")
"""Counts of objects, and the keys of storage and device classes."""
_MIG = re.compile(r"nvidia\.com/mig-\w")


def quotas(site: Installation) -> Verdicts:
    bodies = list(site.client.items(api.QUOTAS))
    offered = {name for body in site.nodes for name in body["status"].get("capacity") or ()}
    yield from judge(bodies, offered, site.published.defaults)


def judge(bodies: Sequence[Json], offered: Collection[str], defaults: Defaults) -> Verdicts:
    """`offered` is the resources that nodes have, which Kubernetes counts by itself."""
    read = [read_quotas(body, defaults) for body in bodies]
    limiting: dict[str, list[Quota]] = {}
    for quota in chain.from_iterable(read):
        limiting.setdefault(quota.namespace, []).append(quota)
    troubles: dict[tuple[str, str], list[str]] = {}
    for body, own in zip(bodies, read, strict=True):
        keys, metadata = (body.get("spec") or {}).get("hard") or (), body["metadata"]
        gaps = (
            _gaps(each, limiting[each.namespace], defaults.vendors[each.vendor]) for each in own
        )
        for trouble in chain(_uncounted(keys, offered, defaults.vendors), *gaps):
            troubles.setdefault(trouble, []).append(f"{metadata['namespace']}/{metadata['name']}")
    for (what, fix), places in troubles.items():
        yield Verdict("warning", f"{some(places)}: {what}", fix)
    if limiting and not troubles:
        yield Verdict("ok", f"GPUs are limited in {counted(len(limiting), 'namespace')}")


def _uncounted(
    keys: Collection[str], offered: Collection[str], vendors: Vendors
) -> Iterator[tuple[str, str]]:
    vendor, ours = vendors.default, [key for each in vendors for key in counted_keys(each)]
    for key in keys:
        resource = re.sub(r"^(requests|limits)\.", "", key)
        is_meant = _MEANT_FOR_US.search(key) or resource in vendor.resources
        if key in ours or _KUBERNETES_OWN.search(key) or not is_meant:
            continue
        if resource == vendor.percent:
            fix = f"limit memory with limits.{vendor.memory}, as a size such as 80Gi"
            yield f"{key} does not limit GPU memory", fix
        elif resource not in offered and not _MIG.match(resource):
            nearest = difflib.get_close_matches(key.lower(), ours, n=1, cutoff=0)[0]
            yield f"{key} limits nothing", f"write {nearest} if that is meant, or remove it"
        elif not key.startswith("requests."):
            yield f"{key} limits nothing", f"write requests.{resource}"


def _gaps(quota: Quota, neighbours: Sequence[Quota], vendor: Vendor) -> Iterator[tuple[str, str]]:
    """Another quota of the namespace closes a gap if it covers all the pods that this one does."""
    if not all(vendor.quota_resources) or vendor.ladder:
        return  # Its memory and cores cannot be asked for apart.
    alike = (each for each in neighbours if each.vendor == quota.vendor)
    beside = [each for each in alike if set(each.scopes) <= set(quota.scopes)]
    if any(each.cards is not None or each.memory == 0 for each in beside):
        return
    cards = f"or limits.{vendor.count} to its spec.hard"
    if quota.cores is not None and all(each.memory is None for each in beside):
        what = "it limits cores alone, and a pod with no cores can take all of a card's memory"
        yield what, f"add limits.{vendor.memory} {cards}"
    if quota.memory is not None and all(each.cores is None for each in beside):
        whole = f"{vendor.whole_cores} cores"
        what = f"it limits memory alone, and a pod with {whole} and little memory takes a card"
        yield what, f"add limits.{vendor.cores} {cards}"
