"""A random small cluster with a pod that waits in it, and a user who does what `why` prints."""

import copy
import json
import math
import random
import re
import shlex
from dataclasses import replace
from datetime import UTC, datetime

import click

from hami_operator.admission.mutation import admit, check_quotas
from hami_operator.console.forms import Form
from hami_operator.console.surveys import Survey
from hami_operator.console.why import pods
from hami_operator.console.why.rollouts import read_kin
from hami_operator.console.why.text import render_why
from hami_operator.console.why.workloads import Family
from hami_operator.formats import names
from hami_operator.formats.pods import read_pod
from hami_operator.formats.quotas import read_quota
from hami_operator.formats.refusals import explain
from hami_operator.model.books import Snapshot
from hami_operator.model.parts import CARD
from hami_operator.model.queues import Entry
from hami_operator.scheduling.planner import Planner
from hami_operator.settings import OperatorSettings
from hami_operator.vendors.nvidia import NVIDIA
from tests import values
from tests.bodies import container, pod_body
from tests.scheduling.world import World, entry

_QUOTA_KEYS = {" of GPU memory": NVIDIA.memory, " cores": NVIDIA.cores, " card": NVIDIA.count}


class _World(World):
    def budget(self, app, allowed, **fields):
        """An eviction uses a budget up, and leaves its policy alone."""
        frees = app in self.budgets and self.budgets[app].frees_unready
        super().budget(app, allowed, **{"frees_unready": frees} | fields)


class Case:
    """The same seed gives the same case, so each remedy is tried on a fresh one."""

    def __init__(self, seed, queues=False):
        self.dice = dice = random.Random(seed)
        self.settings = OperatorSettings(
            memory_factor=dice.choice([1, 1, 256, 1000]),
            default_memory=dice.choice([0, 0, 0, 6000]),
            default_cores=dice.choice([0, 0, 20]),
        )
        self.world, self.bodies, self.hard = _World(), {}, {}
        for name in "abc"[: dice.randint(1, 3)]:
            size = {"memory": dice.choice([16000, 24000]), "slots": dice.choice([3, 10])}
            self.world.node(name, [values.card(n, name, **size) for n in range(dice.randint(1, 2))])
        self.manifest, self.priority = self._manifest("mine"), dice.choice([0, 10, 10])
        self.replicas = self._old_replicas() if dice.random() < 0.3 else 0
        self._fill()
        self._limit()
        if queues:
            self._share()
        for number in range(dice.choice([0, 0, 1, 2])):
            rival = self._manifest(f"rival{number}", simple=True)
            self.create(rival, dice.choice([0, 10, 20]), dice.choice(["default", "other"]))
        self.world.settle(8)
        self.members = 2 if not self.replicas and dice.random() < 0.2 else 1
        if self.members > 1:
            self.manifest["metadata"]["labels"][names.GROUP_LABEL] = "mine"
            self.manifest["metadata"]["annotations"][names.GROUP_MINIMUM] = "2"
        self.own = self.create_own(self.manifest)

    def _manifest(self, app, simple=False):
        dice, factor = self.dice, self.settings.memory_factor
        members, annotations = [], {}
        for name in ["main", "second", "third"][: 1 if simple else dice.choice([1, 1, 2, 3])]:
            limits = {"gpu": dice.choice([1, 1, 1, 2])} | dice.choice(
                [{}, {"pct": dice.choice([30, 60, 100])}, *[{"mem": self._units()}] * 3]
            )
            limits |= dice.choice([{}, {}, {"cores": dice.choice([0, 30, 60, 100])}])
            members.append(
                container(name, **limits if name == "main" or dice.random() < 0.7 else {})
            )
        if dice.random() < 0.5:
            chosen = members[: dice.randint(1, 2)]
            if len(chosen) > 1:
                annotations[names.ASK_CONTAINER] = "main,second"
            units, cores = self._units(), dice.choice([30, 60])
            options = (
                (names.ASK_COUNT, "1", NVIDIA.count, "1"),
                (names.ASK_CORES, f"{cores}%", NVIDIA.cores, str(cores)),
                dice.choice(
                    [
                        (names.ASK_MEMORY, f"{units * factor}Mi", NVIDIA.memory, str(units)),
                        (names.ASK_MEMORY, "60%", NVIDIA.percent, "60"),
                    ]
                ),
            )
            for each in chosen:
                each["resources"] = {"limits": {}}
            for key, text, resource, value in dice.sample(options, dice.randint(1, 3)):
                # As an annotation, as a limit, or as both.
                form = dice.choice(["annotation"] * 4 + ["limit", "both"])
                annotations |= {key: text} if form != "limit" else {}
                for each in chosen if form != "annotation" else ():
                    each["resources"]["limits"][resource] = value
        for each in members:
            if "resources" in each and dice.random() < 0.2:
                each["resources"]["requests"] = dict(each["resources"]["limits"])
        init = [members.pop()] if len(members) == 3 else []
        return pod_body(app, *members, init=init, annotations=annotations, labels={"app": app})

    def _units(self):
        return math.ceil(self.dice.choice([3000, 7000, 10000, 14000]) / self.settings.memory_factor)

    def _old_replicas(self):
        old = self.manifest if self.dice.random() < 0.7 else self._manifest("mine", simple=True)
        made = [
            self.create(old, self.priority, maker="old") for _ in range(self.dice.randint(1, 3))
        ]
        self.world.settle(1)
        return len(made)

    def _fill(self):
        for _ in range(self.dice.randint(2, 7)):
            manifest = self._manifest(self.dice.choice("xy"), simple=True)
            where = self.dice.choice(["default", "default", "other"])
            uid = self.create(manifest, self.dice.choice([0, 0, 10]), where)
            self.world.settle(0)
            if not self.world.pods[uid].node:
                self.world.remove(uid)
            elif self.dice.random() < 0.1:
                self.world.put(replace(self.world.pods[uid], ready=False))
        self.world.settle(4)

    def _limit(self):
        dice = self.dice
        for app in "xy":
            if dice.random() < 0.6:
                self.world.budget(app, dice.choice([0, 0, 1]))
        if dice.random() < 0.4:
            options = [(NVIDIA.memory, "30000Mi"), (NVIDIA.cores, "150"), (NVIDIA.count, "3")]
            self.set_quota(dict(dice.sample(options, dice.randint(1, 3))))

    def _share(self):
        """The queues come after the running pods, which may so be beyond any limit."""
        dice = self.dice
        parent = dice.choice(["", "", "top"])
        if parent:
            self.world.gpu_queue("top", entry(dice.choice([0, 2]), dice.choice([None, 2, 3])))
        for name in dice.choice([["default"], ["other"], *[["default", "other"]] * 4]):
            guaranteed = dice.choice([0, 0.5, 1, 1, 2])
            limit = dice.choice([None, None, guaranteed + dice.choice([0, 0.5])])
            entries = [entry(guaranteed, limit)] * (dice.random() < 0.9)
            self.world.gpu_queue(name, *entries, parent=parent)
        if dice.random() < 0.3:
            self.manifest["metadata"]["annotations"][names.PREEMPTIBLE] = "false"

    def set_quota(self, limits):
        self.hard |= {f"limits.{key}": value for key, value in limits.items()}
        body = {"metadata": {"namespace": "default", "name": "team"}, "spec": {"hard": self.hard}}
        defaults = self.settings.defaults
        self.world.quota(read_quota(body, defaults, defaults.vendor))

    def create(self, manifest, priority, namespace="default", maker=""):
        """As the API server would. Raises `FormatError` if admission refuses the pod."""
        body, uid = copy.deepcopy(manifest), f"uid-{len(self.bodies):02}"
        body["metadata"] |= {"name": f"{manifest['metadata']['name']}-{uid}", "uid": uid}
        body["metadata"] |= {"namespace": namespace, "managedFields": [_fields(body["spec"])]}
        if maker:
            owner = {"kind": "ReplicaSet", "uid": maker, "controller": True}
            body["metadata"]["ownerReferences"] = [owner]
        body["spec"]["priority"] = priority
        self.bodies[uid] = body = admit(body, self.settings.public).pod
        if manifest["metadata"]["name"] == "mine":
            check_quotas(body, self.world.books, self.settings.public)
        self.world.add(replace(read_pod(body, self.settings.defaults), started=True, ready=True))
        return uid

    def create_own(self, manifest):
        maker = "new" * bool(self.replicas)
        uids = [self.create(manifest, self.priority, maker=maker) for _ in range(self.members)]
        self.world.settle(8)
        return uids

    @property
    def is_placed(self):
        return set(self.own) <= {pod.uid for pod in self.world.placed}

    @property
    def has_rivals(self):
        return any(pod.uid not in self.own for pod in self.world.unbound)

    def why(self, as_member=False):
        """The paragraphs that are printed, by label."""
        world, defaults = self.world, self.settings.defaults
        live = [pod for pod in world.pods.values() if pod.namespace == "default" or not as_member]
        nodes = () if as_member else world.nodes.values()
        queues = () if as_member else world.queues.values()
        books = Snapshot.of(nodes, live, world.quotas.values(), world.budgets.values(), queues)
        pod, body = world.pods[self.own[0]], self.bodies[self.own[0]]
        said = explain(world.books.waiting[pod.uid].refusal)
        condition = {"type": "PodScheduled", "status": "False", "message": said}
        body = body | {"status": {"conditions": [condition]}}
        survey = Survey(books, {}, datetime.now(UTC), "default" * as_member)
        known = pods.from_record(pod, body, defaults, books)
        form, kin = Form(body, self.settings.public), read_kin(self._family(), body)
        lines = render_why(pods.explain(known, pod, survey, Planner(), form, kin), wide=True)
        screen = "\n".join(map(click.unstyle, lines)).replace("\\\n", "")
        found = re.findall(r"^(\w[\w ]*): (.*(?:\n .*)*)", screen, re.MULTILINE)
        return [(label, " ".join(text.split())) for label, text in found]

    def _family(self):
        if not self.replicas:
            return None
        own = [
            self.bodies[uid] for uid, pod in self.world.pods.items() if pod.labels["app"] == "mine"
        ]
        return deployment(self.replicas, own)

    # What a user does about each kind of advice.

    def rewrite(self, text):
        manifest = copy.deepcopy(self.manifest)
        spec = manifest["spec"]
        members = {c["name"]: c for c in (*spec["containers"], *spec.get("initContainers", ()))}
        for part in text.split(", and "):
            entries, _, where = part.partition(" in the ")
            sections = [manifest["metadata"]["annotations"]]
            if where != "annotations":
                resources = members[where.split()[3]].setdefault("resources", {})
                sections = [resources.setdefault("limits", {})]
                sections += [resources.get("requests", {})] * ("its requests" in where)
            for item in entries.split(" with "):
                key, _, value = item.removeprefix("no ").partition(": ")
                for section in sections:
                    if not value:
                        section.pop(key, None)
                    elif section is sections[0] or key in section:
                        section[key] = json.loads(value)
        self._create_again(manifest)

    def _create_again(self, manifest):
        for uid in self.own:
            self.world.remove(uid)
        self.own = self.create_own(manifest)

    def follow(self, text):
        advice, *commands = text.split(" kubectl ")
        if raised := re.search(r"raise ResourceQuota team to (.*)", advice):
            found = re.findall(rf"(\w+)({'|'.join(_QUOTA_KEYS)})", raised[1])
            self.set_quota({_QUOTA_KEYS[unit]: value for value, unit in found})
        if f"again without {names.PREEMPTIBLE}" in advice:
            del self.manifest["metadata"]["annotations"][names.PREEMPTIBLE]
            self._create_again(self.manifest)
        for command in commands:
            if command.startswith("patch gpuqueue/"):
                _, subject, *_, change = shlex.split(command)
                self._patch_queue(subject.split("/")[1], json.loads(change))
                continue
            _, _, _, subject, *_, change = shlex.split(command)
            kind, name = subject.split("/")
            spec = json.loads(change)["spec"]
            self._patch_budget(name, spec) if kind == "pdb" else self._patch_deployment(spec)
        self.world.settle(12)

    def _patch_queue(self, name, steps):
        queue, before = self.world.queues[name], self.world.books.tree.pools
        entries = list(queue.entries)
        for step in steps:
            if step["path"] == "/spec/cards":
                (added,) = step["value"]
                entries = [Entry(**{key: round(value * CARD) for key, value in added.items()})]
            else:
                *_, at, key = step["path"].split("/")
                entries[int(at)] = entries[int(at)]._replace(**{key: round(step["value"] * CARD)})
        for each in entries:
            assert each.limit is None or each.limit >= each.guaranteed, "the API server refuses"
        self.world.gpu_queue(name, *entries, parent=queue.parent)
        for other, pools in self.world.books.tree.pools.items():
            assert pools[0].guaranteed >= before[other][0].guaranteed, "it takes a guarantee"

    def _patch_budget(self, app, spec):
        budget, running = self.world.budgets[app], self.world.running(app)
        healthy = sum(pod.ready and pod.namespace == "default" for pod in running)
        allowed = healthy - spec["minAvailable"] if "minAvailable" in spec else budget.allowed
        frees = budget.frees_unready or spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        self.world.budget(app, allowed, frees_unready=frees)

    def _patch_deployment(self, spec):
        """It keeps so many old pods, and stops first those that have no node."""
        old = [
            p
            for p in self.world.pods.values()
            if p.labels["app"] == "mine" and p.uid not in self.own
        ]
        self.dice.shuffle(old)
        old.sort(key=lambda pod: not pod.node)
        for pod in old[self.replicas - spec["strategy"]["rollingUpdate"]["maxUnavailable"] :]:
            self.world.remove(pod.uid)

    def end(self, text):
        named = set(re.findall(r"(\S+/\S+) on ", text))
        for pod in self.world.bound:
            if pod.key in named:
                self.world.remove(pod.uid)
        self.world.settle(12)


def deployment(replicas, own, **spec):
    """Halfway from the ReplicaSet `old` to `new`."""
    makers = [
        {
            "metadata": {"uid": uid, "annotations": {"deployment.kubernetes.io/revision": number}},
            "spec": {"replicas": 1, "template": {"spec": {}}},
        }
        for uid, number in (("old", "9"), ("new", "10"))
    ]
    body = {
        "kind": "Deployment",
        "metadata": {"namespace": "default", "name": "mine"},
        "spec": {"replicas": replicas, "strategy": {"rollingUpdate": {"maxUnavailable": 0}}} | spec,
    }
    return Family(body, makers, own)


def as_created(manifest, uid):
    body = copy.deepcopy(manifest)
    body["metadata"] |= {"uid": uid, "managedFields": [_fields(body["spec"])]}
    return body


def _fields(spec):
    """Checks and defaults the resources, and records them as the author's."""
    found = {}
    for kind in ("containers", "initContainers"):
        for each in spec.get(kind, ()):
            resources = each.get("resources", {})
            limits = resources.get("limits", {})
            assert resources.get("requests", {}).items() <= limits.items(), "the API server refuses"
            resources["requests"] = dict(limits)
            written = {f"f:{key}": {} for key in limits}
            fields = {"f:resources": {"f:limits": written, "f:requests": written}}
            found.setdefault(f"f:{kind}", {})[f'k:{{"name":"{each["name"]}"}}'] = fields
    return {"fieldsV1": {"f:spec": found}}
