"""A Pod object."""

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from hami_operator.formats import FormatError, Json, allocations, names, shown
from hami_operator.formats.choices import ANY_CARD, read_policy, read_selector, read_truth
from hami_operator.formats.claims import read_replacements
from hami_operator.formats.consent import controller, heritage, read_consent, remakes
from hami_operator.formats.hosts import read_demands, read_hosts
from hami_operator.formats.limits import Defaults, containers, read_limits, resources, to_ask
from hami_operator.formats.quantities import quantity, typed_whole
from hami_operator.formats.resources import Amounts, read_requested
from hami_operator.formats.selectors import read_labels
from hami_operator.model.allocations import Allocation
from hami_operator.model.cards import WHOLE
from hami_operator.model.hosts import ANYWHERE
from hami_operator.model.pods import Group, Pod
from hami_operator.model.quotas import Traits
from hami_operator.model.requests import Ask, Container, Policy, Request, Selector
from hami_operator.vendors import Vendor

LIVE = "status.phase!=Succeeded,status.phase!=Failed"
"""The field selector for pods that may still use what they were given."""

_JOB_SET = "jobset.sigs.k8s.io/jobset-uid"
_Containers = list[tuple[Container, Json]]


def is_finished(body: Json) -> bool:
    return (body.get("status") or {}).get("phase") in ("Succeeded", "Failed")


def version(body: Json) -> int:
    return int(body["metadata"].get("resourceVersion") or 0)


def read_request(body: Json, defaults: Defaults) -> Request:
    """The cards that a pod's limits ask for. Raises `FormatError` for nonsense."""
    asks = _asks(list(containers(body["spec"])), defaults)
    return Request(asks, *_choices(body["metadata"].get("annotations") or {}, defaults))


def read_pod(body: Json, defaults: Defaults) -> Pod:
    """Nonsense in the request or the allocation is not raised: it becomes the `problem`."""
    metadata, spec, vendor = body["metadata"], body["spec"], defaults.vendor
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
    # What was read before a fault still counts.
    amounts: Amounts = (0, 0, ())
    asks: tuple[Ask, ...] = ()
    selector, policy, plain = ANY_CARD, defaults.policy, False
    try:
        amounts = read_requested(body, members, vendor)
        asks = _asks(members, defaults)
        selector, policy = _choices(annotations, defaults)
        plain = _is_plain(asks, given, vendor) and not (any(selector) or policy.numa_bind)
        group = read_group(metadata)
    except FormatError as error:
        problem = str(error)
    if node:
        # Once it is bound only the allocation counts: HAMi placed pods that we would refuse.
        allocation, problem = _allocation(annotations, members, given, vendor)
    instances = node and annotations.get(vendor.instances)
    owner = controller(metadata)
    return Pod(
        uid=metadata.get("uid", ""),
        namespace=sys.intern(metadata.get("namespace") or "default"),
        name=metadata.get("name", ""),
        request=Request(asks, selector, policy, *amounts, plain),
        node=sys.intern(node),
        allocation=allocation,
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
        traits=_traits(spec, given),
        labels=read_labels(metadata),
        hosts=read_hosts(metadata, spec),
        group=group,
        gated=len(gates) > (names.GATE in gates),
        outside=names.GATE in gates,
        may_preempt=spec.get("preemptionPolicy") != "Never",
        preemptible=preemptible,
        consent=read_consent(annotations),
        owner=heritage(metadata, owner),
        remade=remakes(owner),
        demands=read_demands(metadata, spec) if allocation and remakes(owner) else ANYWHERE,
        replacements=read_replacements(annotations) if node else (),
        meek=not node and names.REPLACES_IDLE in annotations,
        lasting=spec.get("restartPolicy", "Always") == "Always"
        and "activeDeadlineSeconds" not in spec,
        bound_at=_number(annotations, names.BIND_TIME) if node else 0,
        daemon=owner.get("kind") in ("DaemonSet", "Node"),
        countable=not node and _is_countable(given, vendor),
        refused=not node and _is_refused(status),
        told=status.get("message", "") if gates else "",
        awaits_plugin=bool(node)
        and not _admitted(status)
        and allocations.awaits_plugin(annotations),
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


def _asks(members: _Containers, defaults: Defaults) -> tuple[Ask, ...]:
    factor, vendor = defaults.memory_factor, defaults.vendor
    asks = [to_ask(each, read_limits(body, factor, vendor), defaults) for each, body in members]
    return tuple(filter(None, asks))


def _is_plain(asks: tuple[Ask, ...], given: list[Json], vendor: Vendor) -> bool:
    """By what the pod says, whatever the settings would make of it on our own nodes."""
    for ask in asks:
        each = given[ask.container.position]
        if (
            vendor.memory in each
            or quantity(each.get(vendor.percent, WHOLE)) != WHOLE
            or quantity(each.get(vendor.cores, WHOLE)) < WHOLE
        ):
            return False
    return bool(asks)


def _is_countable(given: list[Json], vendor: Vendor) -> bool:
    others = (name for name in vendor.resources if name != vendor.count)
    return all(str(each.get(name, 0)) == "0" for name in others for each in given)


def _choices(annotations: Json, defaults: Defaults) -> tuple[Selector, Policy]:
    vendor = defaults.vendor
    return read_selector(annotations, vendor), read_policy(annotations, defaults.policy, vendor)


def _allocation(
    annotations: dict[str, str], members: _Containers, given: list[Json], vendor: Vendor
) -> tuple[Allocation, str]:
    askers = [each for each, _ in members if _wants_cards(given[each.position], vendor)]
    if not askers and vendor.allocated not in annotations:
        return (), ""
    try:
        allocation = allocations.decode(annotations.get(vendor.allocated, ""), askers, vendor)
    except FormatError as error:
        return (), str(error)
    if askers and not allocation:
        return (), f"it asks for {vendor.count} and has no allocation, so it bypassed our scheduler"
    return allocation, ""


def _wants_cards(given: Json, vendor: Vendor) -> bool:
    try:
        return quantity(given.get(vendor.count, 0)) > 0
    except FormatError:
        return True


def _has_preferences(spec: Json) -> bool:
    if "affinity" not in spec and "topologySpreadConstraints" not in spec:
        return False
    kinds = (spec.get("affinity") or {}).values()
    spreads = spec.get("topologySpreadConstraints") or ()
    return any(
        kind and kind.get("preferredDuringSchedulingIgnoredDuringExecution") for kind in kinds
    ) or any(spread.get("whenUnsatisfiable") == "ScheduleAnyway" for spread in spreads)


def _traits(spec: Json, given: list[Json]) -> Traits:
    best_effort = not any(map(_is_sized, given)) and not _is_sized(resources(spec))
    return Traits(
        sys.intern(spec.get("priorityClassName") or ""),
        spec.get("activeDeadlineSeconds") is not None,
        best_effort,
        "affinity" in spec and _looks_across_namespaces(spec["affinity"] or {}),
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
