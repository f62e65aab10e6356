"""A Pod object."""

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from hami_operator.formats import FormatError, Json, allocations, names, shown
from hami_operator.formats.asking import (
    Members,
    is_plain,
    only_one,
    read_asks,
    vendor_of,
    vendors_asked,
    wants_cards,
)
from hami_operator.formats.choices import ANY_CARD, read_policy, read_selector, read_truth
from hami_operator.formats.claims import read_replacements
from hami_operator.formats.consent import controller, heritage, read_consent, remakes
from hami_operator.formats.hosts import read_demands, read_hosts
from hami_operator.formats.limits import Defaults, containers, resources
from hami_operator.formats.quantities import typed_whole
from hami_operator.formats.resources import Amounts, read_requested
from hami_operator.formats.selectors import read_labels
from hami_operator.model.allocations import Allocation, Footprint, footprint
from hami_operator.model.hosts import ANYWHERE
from hami_operator.model.pods import Group, Pod
from hami_operator.model.quotas import Traits
from hami_operator.model.requests import Ask, Policy, Request, Selector
from hami_operator.vendors import Vendor
from hami_operator.vendors.seam import UnservableError

LIVE = "status.phase!=Succeeded,status.phase!=Failed"
"""The field selector for pods that may still use what they were given."""

_JOB_SET = "jobset.sigs.k8s.io/jobset-uid"


def is_finished(body: Json) -> bool:
    return (body.get("status") or {}).get("phase") in ("Succeeded", "Failed")


def version(body: Json) -> int:
    return int(body["metadata"].get("resourceVersion") or 0)


def read_request(body: Json, defaults: Defaults) -> Request:
    """The cards that a pod's limits ask for. Raises `FormatError` for nonsense."""
    annotations = body["metadata"].get("annotations") or {}
    vendor = vendor_of(body["spec"], defaults.vendors)
    asks = read_asks(list(containers(body["spec"])), annotations, vendor, defaults)
    return Request(asks, *_choices(annotations, vendor, defaults))


def read_pod(body: Json, defaults: Defaults) -> Pod:
    """Nonsense in the request or the allocation is not raised: it becomes the `problem`."""
    metadata, spec = body["metadata"], body["spec"]
    node, problem = spec.get("nodeName") or "", ""
    if spec.get("schedulerName") == names.PLACEHOLDER and not node:
        spec = {}  # What it asks for is meant for an autoscaler, and must count nowhere.
    members = list(containers(spec))
    allocation: Allocation = ()
    annotations, status = metadata.get("annotations") or {}, body.get("status") or {}
    group, deleted, preemptible = None, metadata.get("deletionTimestamp"), True
    gates = [gate["name"] for gate in spec.get("schedulingGates") or ()]
    try:
        # By itself, or nonsense in another annotation would take a running pod off its guarantee.
        preemptible = is_preemptible(annotations)
    except FormatError as error:
        problem = str(error)
    given = [resources(section) for _, section in members]
    asked = (
        vendors_asked(given, defaults.vendors)
        or defaults.vendors.allocated_in(annotations if node else ())
        or [defaults.vendor]
    )
    besides: Footprint = ()
    astray: tuple[str, ...] = ()
    if node and len(asked) > 1:
        asked = [row for row in asked if any(wants_cards(each, row) for each in given)] or asked
        besides, astray = _besides(annotations, members, asked[1:], defaults)
    vendor = asked[0]
    # What was read before a fault still counts.
    amounts: Amounts = (0, 0, ())
    asks: tuple[Ask, ...] = ()
    selector, policy, plain = ANY_CARD, defaults.policy, False
    try:
        amounts = read_requested(body, members, defaults.vendors)
        asks = read_asks(members, annotations, vendor, defaults, bound=bool(node))
        only_one(asked)
        selector, policy = _choices(annotations, vendor, defaults)
        plain = bool(asks) and not (any(selector) or policy.numa_bind) and is_plain(members, vendor)
        group = read_group(metadata) if node or not problem else None
    except FormatError as error:
        problem = str(error)
    if node:
        # Once it is bound only the allocation counts: HAMi placed pods that we would refuse.
        allocation, problem = _allocation(annotations, members, given, asks, vendor)
    instances = node and annotations.get(vendor.instances)
    owner = controller(metadata)
    return Pod(
        uid=metadata.get("uid", ""),
        namespace=sys.intern(metadata.get("namespace") or "default"),
        name=metadata.get("name", ""),
        request=Request(asks, selector, policy, *amounts, plain),
        node=sys.intern(node),
        allocation=allocation,
        besides=besides,
        astray=astray,
        instances=vendor.read_instances(instances) if instances else (),
        problem=problem,
        containers=len(members),
        ours=spec.get("schedulerName") in defaults.profiles,
        sampled=spec.get("schedulerName") == defaults.scheduler,
        priority=int(spec.get("priority") or 0),
        created=metadata.get("creationTimestamp") or "",
        terminating=bool(deleted),
        deadline=datetime.fromisoformat(deleted).timestamp() if deleted else 0,
        grace=metadata.get("deletionGracePeriodSeconds") or 0,
        notice=spec.get("terminationGracePeriodSeconds") or 0,
        started=status.get("phase", "Pending") != "Pending",
        ready=bool(node) and _is_ready(status),
        has_preferences=_has_preferences(spec),
        traits=_traits(spec, given, vendor),
        labels=read_labels(metadata),
        hosts=read_hosts(metadata, spec),
        group=group,
        gated=len(gates) > (names.GATE in gates),
        outside=names.GATE in gates,
        may_preempt=spec.get("preemptionPolicy") != "Never",
        preemptible=preemptible,
        consent=read_consent(annotations),
        owner=heritage(metadata, owner),
        remade=remakes(owner) and not besides,
        demands=read_demands(metadata, spec) if allocation and remakes(owner) else ANYWHERE,
        replacements=read_replacements(annotations) if node else (),
        meek=not node and names.REPLACES_IDLE in annotations,
        lasting=spec.get("restartPolicy", "Always") == "Always"
        and "activeDeadlineSeconds" not in spec,
        bound_at=_number(annotations, names.BIND_TIME) if node else 0,
        unserved=bool(node) and annotations.get(names.BIND_PHASE) == "failed",
        daemon=owner.get("kind") in ("DaemonSet", "Node"),
        static=owner.get("kind") == "Node",
        countable=not node and _is_countable(given, vendor),
        refused=not node and _is_refused(status),
        told=status.get("message", "") if gates else "",
        awaits_plugin=bool(node)
        and not _admitted(status)
        and allocations.awaits_plugin(annotations, vendor),
        nominated=status.get("nominatedNodeName") or "",
        woken=0 if node else _number(annotations, names.WAKE),
        version=version(body),
    )


def is_preemptible(annotations: Json) -> bool:
    text = annotations.get(names.PREEMPTIBLE)
    return text is None or read_truth(names.PREEMPTIBLE, text)


def read_group(metadata: Json) -> Group | None:
    """With the label and no minimum, the grouping is somebody else's."""
    text = (metadata.get("annotations") or {}).get(names.GROUP_MINIMUM)
    if text is None:
        return None
    minimum, name = typed_whole(text), (metadata.get("labels") or {}).get(names.GROUP_LABEL)
    if not minimum:
        raise FormatError(f"{names.GROUP_MINIMUM} is {shown(text)}; write a whole number from 1 up")
    if not name:
        raise FormatError(f"{names.GROUP_MINIMUM} needs a group; add the label {names.GROUP_LABEL}")
    owner = controller(metadata)
    # The Jobs of one JobSet are one run.
    uid = metadata["labels"].get(_JOB_SET) or owner.get("uid", "")
    job = owner.get("kind") == "Job"
    return Group(metadata.get("namespace") or "default", name, minimum, uid, job)


def count_groups(bodies: Iterable[Json]) -> Counter[Group]:
    """How many of these finished pods count for each group. Those without a controller do not."""
    counts: Counter[Group] = Counter()
    for body in bodies:
        with suppress(FormatError):
            if (group := read_group(body["metadata"])) and group.owner:
                counts[group] += 1
    return counts


def _is_ready(status: Json) -> bool:
    conditions = status.get("conditions") or ()
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def _is_refused(status: Json) -> bool:
    return any(each.get("reason") == "Unschedulable" for each in status.get("conditions") or ())


def _number(annotations: Json, key: str) -> int:
    text = annotations.get(key, "")
    return int(text) if len(text) < 20 and text.isdecimal() else 0


def _admitted(status: Json) -> bool:
    """The kubelet reports on containers only after the last Allocate call."""
    return status.get("phase", "Pending") != "Pending" or bool(status.get("containerStatuses"))


def _is_countable(given: list[Json], vendor: Vendor) -> bool:
    others = (name for name in vendor.resources if name != vendor.count)
    return all(str(each.get(name, 0)) == "0" for name in others for each in given)


def _choices(annotations: Json, vendor: Vendor, defaults: Defaults) -> tuple[Selector, Policy]:
    try:
        return read_selector(annotations, vendor), read_policy(annotations, defaults.policy, vendor)
    except UnservableError as error:
        raise FormatError(str(error)) from None


def _allocation(
    annotations: Json, members: Members, given: list[Json], asks: tuple[Ask, ...], vendor: Vendor
) -> tuple[Allocation, str]:
    askers = [each for each, _ in members if wants_cards(given[each.position], vendor)]
    if not askers and vendor.allocated not in annotations:
        return (), ""
    try:
        allocation = allocations.read_allocation(annotations, askers, asks, vendor)
    except FormatError as error:
        return (), str(error)
    if askers and not allocation:
        return (), f"it asks for {vendor.count} and has no allocation, so it bypassed our scheduler"
    return allocation, ""


def _besides(
    annotations: Json, members: Members, others: list[Vendor], defaults: Defaults
) -> tuple[Footprint, tuple[str, ...]]:
    """What the pod has of these vendors' cards, and of whose we cannot tell."""
    known: dict[str, Footprint] = {}
    for vendor in others:
        with suppress(FormatError):
            asks = read_asks(members, annotations, vendor, defaults, bound=True)
            askers = [ask.container for ask in asks]
            known[vendor.key] = footprint(
                allocations.read_allocation(annotations, askers, asks, vendor)
            )
    return sum(known.values(), ()), tuple(each.key for each in others if not known.get(each.key))


def _has_preferences(spec: Json) -> bool:
    if "affinity" not in spec and "topologySpreadConstraints" not in spec:
        return False
    kinds = (spec.get("affinity") or {}).values()
    spreads = spec.get("topologySpreadConstraints") or ()
    return any(
        kind and kind.get("preferredDuringSchedulingIgnoredDuringExecution") for kind in kinds
    ) or any(spread.get("whenUnsatisfiable") == "ScheduleAnyway" for spread in spreads)


def _traits(spec: Json, given: list[Json], vendor: Vendor) -> Traits:
    best_effort = not any(map(_is_sized, given)) and not _is_sized(resources(spec))
    return Traits(
        sys.intern(spec.get("priorityClassName") or ""),
        spec.get("activeDeadlineSeconds") is not None,
        best_effort,
        "affinity" in spec and _looks_across_namespaces(spec["affinity"] or {}),
        vendor.key,
    )


def _is_sized(given: Json) -> bool:
    return bool(given.get("cpu", "0") != "0" or given.get("memory", "0") != "0")


def _looks_across_namespaces(affinity: Json) -> bool:
    rules: list[Json] = []
    for kind in (affinity.get("podAffinity") or {}, affinity.get("podAntiAffinity") or {}):
        rules += kind.get("requiredDuringSchedulingIgnoredDuringExecution") or ()
        preferred = kind.get("preferredDuringSchedulingIgnoredDuringExecution") or ()
        rules += (weighted["podAffinityTerm"] for weighted in preferred)
    return any(
        rule.get("namespaces") or rule.get("namespaceSelector") is not None for rule in rules
    )
