"""What the checker reads from the stored objects.

It knows what the runs ask for: limits in MiB and cores in app and plain init containers, CPU, an
extended resource, a node selector, anti-affinity by host name, quotas without scopes, queues
that list their namespaces and have one entry for NVIDIA and one for the rest, and consent on the
pod itself. A node has one vendor's cards, and they are alike.
"""

import json
import re
from math import inf
from typing import NamedTuple

from tests.chaos.vendors import NAMES, UNSERVED, read_cards, reserved_places, vendor_of

_COUNTED = ("cpu", "example.com/fabric")
_THOUSANDTHS = {"m": 1, "": 1000, "k": 1000**2}
_REMAKERS = ("ReplicaSet", "StatefulSet")
BY_SCHEDULER, BY_EVICTION = "PreemptionByScheduler", "EvictionByEvictionAPI"


class Finding(NamedTuple):
    kind: str
    detail: str


class Need(NamedTuple):
    """One container's, on each of its cards."""

    name: str
    init: bool
    cards: int
    memory: int
    cores: int


class Berth(NamedTuple):
    """The place that a plan keeps for the replacement of a pod that it moves."""

    victim: str
    node: str
    shares: tuple


class Pod(NamedTuple):
    key: str
    needs: tuple
    host: tuple = (0, 0)
    """Thousandths of each resource that kube-scheduler counts."""
    selector: tuple = ()
    labels: frozenset = frozenset()
    shuns: tuple = ()
    """It shares no node with a pod of its namespace that has one of these sets of labels."""
    priority: int = 0
    group: str = ""
    minimum: int = 1
    node: str = ""
    shares: tuple = ()
    """For each container, its (card, memory, cores), and of a MIG instance also its place."""
    phase: str = "Pending"
    leaving: bool = False
    refused: bool = False
    evicted: str = ""
    """How, if it was."""
    victims: tuple = ()
    target: str = ""
    """The node on which it means to preempt."""
    kept: tuple = ()
    """The shares that the victims are to make room for."""
    received: tuple = ()
    """(container, memory, card), as the simulated device plugin served them."""
    uid: str = ""
    preemptible: bool = True
    patient: bool = False
    """Its room is kept until pods end by themselves."""
    outside: bool = False
    """It is behind the operator's gate."""
    owner: str = ""
    """The UID of the controller that will make it again."""
    movable: bool = False
    idle_after: float = inf
    meek: bool = False
    """It is marked as the replacement of an idle pod."""
    berths: tuple = ()
    """Of its victims, those that are moved."""
    idlers: tuple = ()
    """And those that are taken for idle, if they have a controller."""
    vendor: str = ""
    unserved: bool = False
    """Cambricon's plugin would take it for the pod that it is to serve."""
    spoils: bool = False
    """Its device plugin has reported a failure, so its places may be avoided for a while."""
    rejection: str = ""
    """Why its device plugin failed it."""

    @property
    def namespace(self):
        return self.key.rpartition("/")[0]

    @property
    def party(self):
        return self.group or self.uid

    @property
    def live(self):
        return self.phase not in ("Succeeded", "Failed")

    @property
    def waiting(self):
        return self.live and not self.node and not self.leaving

    @property
    def staying(self):
        return self.live and bool(self.node) and not self.leaving and not self.evicted


class Node(NamedTuple):
    name: str
    cards: dict
    """The (memory, cores, slots) of each healthy card."""
    devices: int
    labels: dict
    host: tuple = (0, 0)
    vendor: str = ""
    profiles: tuple = ()
    """If its cards are in MIG mode. The smallest is first."""

    def suits(self, pod):
        has_cards = pod.vendor == self.vendor or not any(need.cards for need in pod.needs)
        return has_cards and set(pod.selector) <= self.labels.items()

    def offers(self, need, card):
        """Each share that the container could have of the card if that were empty."""
        if not self.profiles:
            return [(card, need.memory, need.cores)]
        large = (p for p in self.profiles if p.memory >= need.memory and p.cores >= need.cores)
        return [(card, p.memory, p.cores, at) for p in list(large)[:1] for at in p.places]


class Quota(NamedTuple):
    namespace: str
    memory: float
    cores: float
    cards: float = inf
    others: tuple = ()
    """Pairs of another vendor and those three."""

    def limits(self, vendor):
        return dict(self.others).get(vendor, (inf,) * 3) if vendor else self[1:4]


class Queue(NamedTuple):
    name: str
    namespaces: tuple = ()
    guaranteed: float = 0
    limit: float = inf
    parent: str = ""
    others: tuple = ()
    """The guarantee and the limit for each other vendor, if they are not NVIDIA's."""


class Budget(NamedTuple):
    namespace: str
    labels: frozenset
    allowed: int

    def covers(self, pod):
        return pod.namespace == self.namespace and self.labels <= pod.labels


class Report(NamedTuple):
    node: str
    idle: dict
    """Seconds, by the pod's UID."""


class Change(NamedTuple):
    revision: int
    time: float
    kind: str
    """One of `pods`, `nodes`, `quotas`, `queues`, `budgets` and `reports`."""
    key: str
    value: Pod | Node | Quota | Queue | Budget | Report | None


def pods_in(changes):
    return (change.value for change in changes if change.kind == "pods" and change.value)


def is_loss(change, old):
    """Whether a pod was deleted, or a node or one of its cards removed."""
    new = change.value
    if not old or change.kind not in ("pods", "nodes"):
        return False
    if change.kind == "pods":
        return not new or (new.leaving and not old.leaving)
    return not new or new.devices < old.devices or not old.cards.keys() <= new.cards.keys()


def read_node(body):
    metadata, given = body["metadata"], body["status"]["allocatable"]
    room = {name: _thousandths(text) // 1000 for name, text in given.items() if "/" in name}
    name, vendor = metadata["name"], vendor_of(room)
    cards, profiles = read_cards(name, metadata.get("annotations", {}), room)
    host = tuple(_thousandths(given.get(each, "0")) for each in _COUNTED)
    return Node(name, cards, room[NAMES[vendor].count], metadata["labels"], host, vendor, profiles)


def read_quota(body):
    def limits(names):
        texts = (hard.get(f"limits.{name}") for name in (names.memory, names.cores, names.count))
        memory, *rest = (_thousandths(text) // 1000 if text else inf for text in texts)
        return memory * names.unit, *rest

    hard = body["spec"]["hard"]
    others = tuple((vendor, limits(names)) for vendor, names in NAMES.items() if vendor)
    return Quota(body["metadata"]["namespace"], *limits(NAMES[""]), others)


def read_queue(body):
    spec, name = body["spec"], body["metadata"]["name"]
    entries = [(e.get("guaranteed", 0), e.get("limit", inf)) for e in spec.get("cards") or [{}]]
    namespaces = tuple(spec.get("namespaces", ()))
    return Queue(name, namespaces, *entries[0], spec.get("parent", ""), entries[-1])


def read_budget(body):
    allowed = body["status"].get("disruptionsAllowed", 0)
    return Budget(body["metadata"]["namespace"], _wanted(body["spec"]["selector"]), allowed)


def read_report(body):
    idle = {pod["uid"]: pod["idleSeconds"] for pod in body.get("pods", ()) if "idleSeconds" in pod}
    return Report(body["metadata"]["name"], idle)


def read_pod(body):
    metadata, spec, status = body["metadata"], body["spec"], body["status"]
    notes, namespace = metadata.get("annotations", {}), metadata["namespace"]
    group = metadata.get("labels", {}).get("scheduling.x-k8s.io/pod-group")
    plan = json.loads(notes.get("hami.io/preemption", "{}"))
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    disruption = conditions.get("DisruptionTarget", {}).get("reason")
    rules = spec.get("affinity", {}).get("podAntiAffinity", {})
    owners = (each for each in metadata.get("ownerReferences", ()) if each["kind"] in _REMAKERS)
    replaced, minutes = plan.get("replacements", ()), notes.get("hami.io/idle-after", "never")
    members = (*spec.get("initContainers", ()), *spec["containers"])
    vendor = vendor_of({name for each in members for name in _limits(each)})
    return Pod(
        key=f"{namespace}/{metadata['name']}",
        needs=tuple(
            _need(each, field == "initContainers", NAMES[vendor])
            for field in ("initContainers", "containers")
            for each in spec.get(field, ())
        ),
        host=tuple(_requested(spec, name) for name in _COUNTED),
        selector=tuple(spec.get("nodeSelector", {}).items()),
        labels=frozenset(metadata.get("labels", {}).items()),
        shuns=tuple(
            _wanted(term["labelSelector"])
            for term in rules.get("requiredDuringSchedulingIgnoredDuringExecution", ())
        ),
        priority=spec.get("priority", 0),
        group=f"{namespace}/{group}" if group else "",
        minimum=int(notes.get("hami.io/pod-group-min", 1)),
        node=spec.get("nodeName", ""),
        shares=_shares(notes.get(NAMES[vendor].allocated, ""), reserved_places(notes)),
        phase=status["phase"],
        leaving="deletionTimestamp" in metadata,
        refused=conditions.get("PodScheduled", {}).get("status") == "False",
        evicted=disruption if disruption in (BY_SCHEDULER, BY_EVICTION) else "",
        victims=tuple(plan.get("victims", ())),
        target=plan.get("node") or status.get("nominatedNodeName", ""),
        kept=_kept(plan),
        received=tuple(
            (name, int(memory), card)
            for name, given in re.findall(r"(\w+) has ([^;]+)", status.get("message", ""))
            for memory, card in re.findall(r"(\d+) MiB of ([^, ]+)", given)
        ),
        uid=metadata["uid"],
        preemptible=notes.get("hami.io/preemptible") != "false",
        patient=plan.get("patient", False),
        outside={"name": "hami.io/queue"} in spec.get("schedulingGates", ()),
        owner=next((each["uid"] for each in owners), ""),
        movable=notes.get("hami.io/movable") == "true",
        idle_after=inf if minutes == "never" else 60 * int(minutes.removesuffix("m")),
        meek="hami.io/replaces-idle" in notes,
        berths=tuple(
            Berth(each["victim"], each["node"], _kept(each)) for each in replaced if "node" in each
        ),
        idlers=tuple(each["victim"] for each in replaced if "node" not in each),
        spoils=notes.get("hami.io/bind-phase") == "failed",
        vendor=vendor,
        rejection=status["message"] if status.get("reason") == "UnexpectedAdmissionError" else "",
        unserved=UNSERVED in notes.items() and status["phase"] == "Pending",
    )


def _wanted(selector):
    return frozenset(selector.get("matchLabels", {}).items())


def _thousandths(text):
    number = text.rstrip("mk")
    return int(number) * _THOUSANDTHS[text[len(number) :]]


def _limits(container):
    return container.get("resources", {}).get("limits", {})


def _limit(container, name):
    return _thousandths(_limits(container).get(name, "0"))


def _requested(spec, name):
    apps = sum(_limit(each, name) for each in spec["containers"])
    return max([apps, *(_limit(each, name) for each in spec.get("initContainers", ()))])


def _need(container, init, names):
    cards, memory, cores = (_limit(container, name) // 1000 for name in names[:3])
    return Need(container["name"], init, cards, memory * names.unit, cores)


def _shares(text, places):
    """The places are by the positions of the container and of the device."""

    def share(at, card, memory, cores):
        return card, int(memory), int(cores), *([places[at]] if at in places else [])

    slots = (re.findall(r"([^,:]+),\w+,(\d+),(\d+)", slot) for slot in text.split(";")[:-1])
    return tuple(
        tuple(share((container, device), *each) for device, each in enumerate(slot))
        for container, slot in enumerate(slots)
    )


def _kept(plan):
    """A plan lists each share's memory units."""
    text = plan.get("devices", "")
    positions = ((c, d) for c, slot in enumerate(_shares(text, {})) for d in range(len(slot)))
    marks = zip(positions, plan.get("marks", ()), strict=False)
    return _shares(text, {at: sum(1 << unit for unit in units) for at, units in marks if units})
