"""Judges the operator by what the API server stored. It shares no code with the operator.

It knows the requests that the runs make: limits in MiB and cores, in app and plain init containers,
groups of like pods, a node selector, and no shortage of CPU.
"""

import json
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import combinations
from typing import NamedTuple

SLACK_SECONDS = 3
"""How far apart the operator's view and the history may be, outside a fault."""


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


class Pod(NamedTuple):
    key: str
    needs: tuple
    selector: tuple = ()
    priority: int = 0
    group: str = ""
    minimum: int = 1
    node: str = ""
    shares: tuple = ()
    """For each container, its (card, memory, cores)."""
    phase: str = "Pending"
    leaving: bool = False
    refused: bool = False
    evicted: bool = False
    victims: tuple = ()
    kept: tuple = ()
    """The shares that the victims are to make room for."""
    received: tuple = ()
    """(container, memory, card), as the simulated device plugin served them."""
    uid: str = ""

    @property
    def live(self):
        return self.phase not in ("Succeeded", "Failed")

    @property
    def waiting(self):
        return self.live and not self.node and not self.leaving


class Node(NamedTuple):
    name: str
    cards: dict
    """The (memory, cores, slots) of each healthy card."""
    devices: int
    labels: dict


class Change(NamedTuple):
    revision: int
    time: float
    is_pod: bool
    key: str
    value: Pod | Node | None


def read_node(body):
    metadata = body["metadata"]
    listed = json.loads(metadata["annotations"]["hami.io/node-nvidia-register"])
    cards = {c["id"]: (c["devmem"], c["devcore"], c["count"]) for c in listed if c.get("health")}
    devices = int(body["status"]["allocatable"]["nvidia.com/gpu"])
    return Node(metadata["name"], cards, devices, metadata["labels"])


def read_pod(body):
    metadata, spec, status = body["metadata"], body["spec"], body["status"]
    notes, namespace = metadata.get("annotations", {}), metadata["namespace"]
    group = metadata.get("labels", {}).get("scheduling.x-k8s.io/pod-group")
    plan = json.loads(notes.get("hami.io/preemption", "{}"))
    conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
    return Pod(
        key=f"{namespace}/{metadata['name']}",
        needs=tuple(
            _need(each, field == "initContainers")
            for field in ("initContainers", "containers")
            for each in spec.get(field, ())
        ),
        selector=tuple(spec.get("nodeSelector", {}).items()),
        priority=spec.get("priority", 0),
        group=f"{namespace}/{group}" if group else "",
        minimum=int(notes.get("hami.io/pod-group-min", 1)),
        node=spec.get("nodeName", ""),
        shares=_shares(notes.get("hami.io/vgpu-devices-allocated", "")),
        phase=status["phase"],
        leaving="deletionTimestamp" in metadata,
        refused=conditions.get("PodScheduled") == "False",
        evicted="DisruptionTarget" in conditions,
        victims=tuple(plan.get("victims", ())),
        kept=_shares(plan.get("devices", "")),
        received=tuple(
            (name, int(memory), card)
            for name, given in re.findall(r"(\w+) has ([^;]+)", status.get("message", ""))
            for memory, card in re.findall(r"(\d+) MiB of ([^,]+)", given)
        ),
        uid=metadata["uid"],
    )


def _need(container, init):
    limits = container.get("resources", {}).get("limits", {})
    amounts = (limits.get(f"nvidia.com/{name}", "0") for name in ("gpu", "gpumem", "gpucores"))
    return Need(container["name"], init, *(int(text.replace("k", "000")) for text in amounts))


def _shares(text):
    return tuple(
        tuple(
            (card, int(m), int(c)) for card, m, c in re.findall(r"([^,:]+),\w+,(\d+),(\d+)", slot)
        )
        for slot in text.split(";")[:-1]
    )


def _plus(a, b):
    return tuple(x + y for x, y in zip(a, b, strict=True))


def _within(used, capacity):
    return all(x <= y for x, y in zip(used, capacity, strict=True))


def _ledger():
    return defaultdict(lambda: (0, 0, 0))


def footprint(needs, shares):
    """By card: the app containers added up, or an init container if that takes more."""
    taken = _ledger()
    for need, slot in sorted(zip(needs, shares, strict=False), key=lambda pair: pair[0].init):
        for card, *amounts in slot:
            own = (*amounts, 1)
            taken[card] = (
                tuple(map(max, taken[card], own)) if need.init else _plus(taken[card], own)
            )
    return taken


def _devices(pod):
    apps = sum(need.cards for need in pod.needs if not need.init)
    return max(apps, *(need.cards for need in pod.needs))


class Room:
    """What is left on the nodes beside some bound pods."""

    def __init__(self, nodes, pods):
        self.nodes, self.used, self.devices = nodes, _ledger(), Counter()
        for pod in pods:
            self.add(pod)

    def add(self, pod):
        self.devices[pod.node] += _devices(pod)
        for card, amounts in footprint(pod.needs, pod.shares).items():
            self.used[card] = _plus(self.used[card], amounts)

    def takes(self, pods):
        """How many of the pods fit, placed one after another."""
        placed = 0
        for pod in pods:
            for node in self.nodes:
                suits = set(pod.selector) <= node.labels.items()
                if suits and self.devices[node.name] + _devices(pod) <= node.devices:
                    shares = next(self._layouts(node, pod.needs), None)
                    if shares is not None:
                        self.add(pod._replace(node=node.name, shares=shares))
                        placed += 1
                        break
        return placed

    def _layouts(self, node, needs, shares=()):
        taken = footprint(needs, shares).items()
        if not all(_within(_plus(self.used[card], own), node.cards[card]) for card, own in taken):
            return
        if len(shares) == len(needs):
            yield shares
            return
        need = needs[len(shares)]
        for cards in combinations(node.cards, need.cards):
            slot = tuple((card, need.memory, need.cores) for card in cards)
            yield from self._layouts(node, needs, (*shares, slot))


class Cluster:
    """The state at one revision."""

    def __init__(self):
        self.pods, self.nodes = {}, {}

    def apply(self, change):
        objects = self.pods if change.is_pod else self.nodes
        if change.value is None:
            objects.pop(change.key, None)
        else:
            objects[change.key] = change.value

    @property
    def bound(self):
        return [pod for pod in self.pods.values() if pod.node and pod.live]

    @property
    def waiting(self):
        return [pod for pod in self.pods.values() if pod.waiting]

    def room(self, pods=None):
        return Room(list(self.nodes.values()), self.bound if pods is None else pods)

    def company(self, pod):
        """The pods that wait with this one, and how many of them must fit for any to start."""
        if not pod.group:
            return [pod], 1
        members = [each for each in self.pods.values() if each.group == pod.group]
        running = sum(bool(each.node) and each.live and not each.leaving for each in members)
        return [each for each in members if each.waiting], max(1, pod.minimum - running)


def check_rest(cluster, charged):
    """What must hold once nothing moves. `charged` is the operator's own figure for each card."""
    used = cluster.room().used
    for card in (card for node in cluster.nodes.values() for card in node.cards):
        if (theirs := charged.get(card)) != used[card]:
            kind = "leak" if theirs and not _within(theirs, used[card]) else "undercount"
            yield Finding(kind, f"card {card} is charged {theirs} and its pods use {used[card]}")
    for pod in cluster.waiting:
        company, needed = cluster.company(pod)
        if pod == company[0] and cluster.room().takes(company) >= needed:
            if pod.minimum > 1 and needed < pod.minimum:
                yield Finding("partial group", f"{pod.group} is partly bound and the rest fits")
            else:
                yield Finding("idle room", f"{pod.key} waits and fits")


def check_history(changes, disturbances=()):
    """What must hold at every revision. Disturbances are the (start, end) of each fault."""
    cluster, capacities, replaced = Cluster(), {}, []
    for change in changes:
        new, old = change.value, cluster.pods.get(change.key)
        replaced.append(old)
        cluster.apply(change)
        if new is None:
            continue
        if not change.is_pod:
            capacities |= new.cards  # A Binding may land just after its card was removed.
            continue
        for kind, detail in _check_pod(cluster, capacities, old, new):
            yield Finding(kind, f"at revision {change.revision}, {detail}")
        evicted = new.evicted and old and not old.evicted
        if evicted and (reason := _needless(changes, replaced, cluster, disturbances)):
            detail = f"at revision {change.revision}, {new.key} was evicted, but {reason}"
            yield Finding("needless eviction", detail)


def _check_pod(cluster, capacities, old, new):
    if old and old.node:
        if old.shares != new.shares:
            yield "wrong allocation", f"{new.key} went from {old.shares} to {new.shares}"
        if new.received != old.received:
            slots = zip(new.needs, new.shares, strict=True)
            own = tuple((need.name, m, card) for need, slot in slots for card, m, _ in slot)
            if new.received != own:
                yield "wrong allocation", f"{new.key} has {own} and received {new.received}"
    elif new.node:
        asked = [[(need.memory, need.cores)] * need.cards for need in new.needs]
        if any(asked) and [[share[1:] for share in slot] for slot in new.shares] != asked:
            yield "wrong allocation", f"{new.key} asked for {asked} and has {new.shares}"
        used = cluster.room(pod for pod in cluster.bound if pod.node == new.node).used
        for card in footprint(new.needs, new.shares):
            if not _within(used[card], capacities.get(card, (0, 0, 0))):
                yield "overcommit", f"{new.key} brought card {card} to {used[card]}"


def _needless(changes, replaced, cluster, disturbances):
    """Empty if some pod had reason to want this victim gone."""
    index = len(replaced) - 1
    victim, now = changes[index].value, changes[index].time
    since = min([now, *(start for start, end in disturbances if now <= end + SLACK_SECONDS)])
    recent = changes[bisect_left(changes, since - SLACK_SECONDS, key=lambda c: c.time) : index]
    seen = [
        *_pods(recent),
        *filter(None, replaced[index - len(recent) : index]),
        *cluster.pods.values(),
    ]
    askers = {pod.uid: pod for pod in seen if victim.uid in pod.victims and not pod.node}
    if not askers:
        return "no waiting pod asked for that"
    if all(pod.priority <= victim.priority for pod in askers.values()):
        return "only for a pod of no higher priority"
    # The operator may rightly have counted more than was bound at that revision: pods that had
    # just gone, pods on their way to being bound, and room kept for other preemptors.
    unbound = {pod.uid: pod for pod in seen if pod.waiting}
    counted = {pod.uid: pod._replace(shares=pod.kept) for pod in seen if pod.kept}
    counted |= {pod.uid: pod for pod in seen if pod.node and pod.live}
    counted |= {pod.uid: pod for pod in _pods(changes[index:]) if pod.node and pod.uid in unbound}
    changed = {change.key for change in recent if _differs(change, cluster)}
    nodes = [node for node in cluster.nodes.values() if node.name not in changed]
    for asker in askers.values():
        company, needed = cluster.company(asker)
        own = {pod.uid for pod in company}
        # One pod's plan has no victim to spare, unless the victim's whole group has to go.
        gone = own if asker.group or victim.group else own | set(asker.victims) - {victim.uid}
        others = [pod for uid, pod in counted.items() if uid not in gone]
        # A pod that was never bound may have held room on any one node.
        unknown = min(len(unbound.keys() - counted.keys() - own), len(nodes))
        for usable in combinations(nodes, len(nodes) - unknown):
            if Room(usable, others).takes(company) < needed:
                return ""
    return f"{asker.key} had room without that"


def _pods(changes):
    return (change.value for change in changes if change.is_pod and change.value)


def _differs(change, cluster):
    return not change.is_pod and change.value != cluster.nodes.get(change.key)
