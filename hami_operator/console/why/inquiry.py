"""Reading what an explanation needs. Each thing is read at most once, and only if it is needed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import TypeVar

from hami_operator.admission.mutation import admit
from hami_operator.console import AccessError, surveying
from hami_operator.console.client import NODES, PODS, QUOTAS, Client, Forbidden, Resource
from hami_operator.console.controllers import controller
from hami_operator.console.fit.native import Quotas
from hami_operator.console.forms import Form
from hami_operator.console.moves import MoveFinder
from hami_operator.console.remaking import Remaking
from hami_operator.console.states import astray, is_queued, queue_order
from hami_operator.console.surveys import Survey, complaint
from hami_operator.console.volumes import Volumes, claim_fault, confined
from hami_operator.console.why import members, pods, workloads
from hami_operator.console.why.causes import with_cause
from hami_operator.console.why.evictions import (
    event_words,
    evicted,
    evictions,
    time_of,
    with_evictions,
)
from hami_operator.console.why.explanations import Explanation
from hami_operator.console.why.rollouts import is_held_by_quota, read_kin, unstick, within
from hami_operator.console.why.subjects import HOW, RESOURCES, Subject
from hami_operator.console.why.workloads import FAILED_CREATE, Family
from hami_operator.formats import FormatError, Json
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.formats.publication import Publication
from hami_operator.formats.volumes import mounted
from hami_operator.model.books import Snapshot
from hami_operator.model.hosts import Reach
from hami_operator.model.pods import Pod
from hami_operator.scheduling.planner import Planner

MOST = 20
"""Of the pods, and of the workloads, that one command explains."""
PENDING = "status.phase=Pending"
EVENTS = Resource("events")
_MOST_LONG_SEARCHES = 3
_OF_AUTOSCALING = ("NodeRequested", "NodeStarting", "NoNodeRequested")
_MAKERS = {"Deployment": "ReplicaSet", "CronJob": "Job"}
_Found = TypeVar("_Found")


class Inquiry:
    def __init__(self, client: Client, published: Publication) -> None:
        self._client, self._defaults, self._planner = client, published.defaults, Planner()
        self._settings, self._volumes = published.settings, Volumes(client)
        self._vendors = published.defaults.vendors
        self._find, self._own = cache(self._get), cache(self._survey_namespace)
        self._family, self._events = cache(self._read_family), cache(self._read_events)
        self.notes: list[str] = []
        """What the answer leaves out."""
        obstacle = Remaking(client, self.notes.append).obstacle
        self._finder = MoveFinder(self._planner, self._reach, obstacle, published.moves_unasked)

    def everything(self, namespace: str) -> list[Explanation]:
        """The waiting GPU pods, then the GPU workloads that cannot create theirs."""
        bodies = self._client.items(PODS, namespace, fieldSelector=f"{PENDING},spec.nodeName=")
        waiting = [body for pod, body in self._in_turn(list(bodies)) if is_queued(pod)]
        if len(waiting) > MOST:
            self.notes.append(f"These are the first {MOST} of {len(waiting):,} waiting pods.")
        held: list[Explanation] = []
        try:
            held += islice(self._held_back(namespace), MOST + 1)
        except Forbidden as error:
            self.notes.append(f"To see pods that were never created, {error}.")
        if len(held) > MOST:
            self.notes.append(f"These are the first {MOST} workloads that lack pods.")
        return [*self._pods(waiting[:MOST]), *held[:MOST]]

    def named(self, meanings: Sequence[Subject], everywhere: bool) -> list[Explanation]:
        """One pod; or a workload, and then its pods that have not started."""
        return self._first(meanings, everywhere, self._subject)

    def unplaced(self, meanings: Sequence[Subject], everywhere: bool) -> list[str]:
        """The UID of one pod, or those of a workload's pods that have no node."""
        (body,) = self._first(meanings, everywhere, self._located)
        if body["kind"] == "Pod":
            return [body["metadata"]["uid"]]
        found = self._family(*_key(body)).pods
        return [each["metadata"]["uid"] for each in found if not each["spec"].get("nodeName")]

    def _first(
        self,
        meanings: Sequence[Subject],
        everywhere: bool,
        read: Callable[[Subject, bool], list[_Found]],
    ) -> list[_Found]:
        refusals = []
        for subject in meanings:
            try:
                if found := read(subject, everywhere):
                    return found
            except Forbidden as error:
                refusals.append(error if subject is meanings[0] else None)
        raise next(filter(None, refusals), None) or self._absent(meanings[0], everywhere)

    def _absent(self, subject: Subject, everywhere: bool) -> AccessError:
        kind, name, namespace = subject
        where = f"namespace {namespace or self._client.namespace}"
        hint = f"; {HOW}" if namespace else ""
        with suppress(Forbidden):
            for other in ("Deployment", "StatefulSet", "Job"):
                if self._find(other, name, namespace or self._client.namespace):
                    flag = f" -n {namespace}" * bool(namespace)
                    hint = f"; did you mean {other.lower()}/{name}{flag}?"
        where = "any namespace" if everywhere and not namespace else where
        return AccessError(f"there is no {kind.lower()} {name} in {where}{hint}")

    def _home(self, subject: Subject, everywhere: bool) -> str:
        """Its namespace. Empty if none has it."""
        kind, name, namespace = subject
        if everywhere and not namespace:
            found = self._client.items(RESOURCES[kind], fieldSelector=f"metadata.name={name}")
            if len(homes := [each["metadata"]["namespace"] for each in found]) > 1:
                raise AccessError(
                    f"{len(homes)} namespaces have a {kind.lower()} {name}; name one with -n"
                )
            return "".join(homes)
        return namespace or self._client.namespace

    def _located(self, subject: Subject, everywhere: bool) -> list[Json]:
        namespace = self._home(subject, everywhere)
        body = self._find(subject.kind, subject.name, namespace) if namespace else None
        return [body] if body else []

    def _subject(self, subject: Subject, everywhere: bool) -> list[Explanation]:
        (kind, name, _), namespace = subject, self._home(subject, everywhere)
        body = self._find(kind, name, namespace) if namespace else None
        if kind != "Pod":
            return self._workload(body) if body else []
        events, now = self._events_if_allowed(namespace, _about(name)), self._client.now
        if body:
            return [with_evictions(self._pod(body), body, events, now)]
        last = evictions(events)[:1]
        return [evicted(Explanation(e["metadata"]["namespace"], name), e, now) for e in last]

    def _workload(self, body: Json) -> list[Explanation]:
        family = self._family(*_key(body))
        events = self._events_if_allowed(body["metadata"]["namespace"])
        unstarted = [each for each in family.pods if each["status"].get("phase") == "Pending"]
        # Replicas have one story, so the first of each tells it.
        stories: dict[object, Json] = {}
        for pod, each in self._in_turn(unstarted):
            if not pod.terminating:
                stories.setdefault((pod.request, pod.node, pod.gated, complaint(each)), each)
        return [self._standing(family, events), *map(self._pod, islice(stories.values(), MOST))]

    def _standing(self, family: Family, events: Sequence[Json]) -> Explanation:
        known = workloads.standing(family, events, self._client.now)
        with suppress(Forbidden):
            return self._over_quota(known, family) if is_held_by_quota(known) else known
        return known

    def _over_quota(self, known: Explanation, family: Family) -> Explanation:
        """The API server refuses an update's new pod while the old ones count against a quota."""
        kin = read_kin(family)
        if not (kin.old and (body := self._next_pod(family, family.pods[0]))):
            return known
        pod = replace(read_pod(body, self._defaults), ours=True, gated=False, outside=False)
        if not (survey := self._survey(pod)[0]):
            return known
        books, where = survey.books, known.namespace
        live = filter(workloads.is_live, self._client.items(PODS, where))
        quotas = Quotas(self._client.items(QUOTAS, where), live, self._defaults)
        if exact := not survey.namespace:
            runs = pods.rehearsing(books, pod, self._planner, kin)
        else:
            runs = members.in_place(books, pod, kin)
        stuck = unstick(kin, books, within(runs, quotas, family, body), self._vendors, exact)
        if stuck and (remedy := stuck.remedy):
            late = " (its controller may take minutes to try again)"
            stuck = stuck._replace(remedy=replace(remedy, advice=remedy.advice + late))
            known = replace(known, message=known.message + stuck.words)
        return with_cause(known, None, stuck, self._vendors[pod.vendor])

    def _next_pod(self, family: Family, sibling: Json) -> Json | None:
        """From the present template, as our admission would leave it. None if that refuses it."""
        template = family.body["spec"]["template"]
        metadata = template["metadata"] | {"name": "next", "uid": "next"}
        metadata["namespace"] = sibling["metadata"]["namespace"]
        spec = template["spec"] | {"priority": sibling["spec"].get("priority", 0)}
        with suppress(FormatError):
            return admit({"metadata": metadata, "spec": spec}, self._settings).pod
        return None

    def _held_back(self, namespace: str) -> Iterator[Explanation]:
        events, seen = self._events(namespace, f"reason={FAILED_CREATE}"), set()

        def suspects() -> Iterator[Json | None]:
            for each in (event["involvedObject"] for event in events):
                if each.get("kind") in RESOURCES.keys() - {"Pod"}:
                    yield self._find(each["kind"], each["name"], each["namespace"])
            jobs = self._client.items(RESOURCES["Job"], namespace)
            yield from (job | {"kind": "Job"} for job in jobs if workloads.is_suspended(job))
            for each in self._client.items(RESOURCES["Deployment"], namespace):
                if each["spec"].get("paused"):
                    yield each | {"kind": "Deployment"}

        concerns_gpus = partial(workloads.concerns_gpus, vendors=self._vendors)
        for body in filter(concerns_gpus, filter(None, suspects())):
            if (key := _key(self._top(body))) not in seen:
                seen.add(key)
                found = self._standing(self._family(*key), events)
                if found.reason in (FAILED_CREATE, "Suspended"):
                    yield found

    def _pods(self, bodies: Sequence[Json]) -> Iterator[Explanation]:
        """Replicas that were made together and have no room get the same answer."""
        told: dict[object, Explanation] = {}
        for body in bodies:
            pod = read_pod(body, self._defaults)
            maker = controller(body)["uid"] or pod.uid
            story = maker, pod.request, pod.hosts, pod.created, pod.gated, complaint(body)
            found = replace(told[story], name=pod.name) if story in told else self._pod(body)
            if not found.spot:
                told[story] = found
            yield found

    def _pod(self, body: Json) -> Explanation:
        pod = read_pod(body, self._defaults)
        survey, missing = self._survey(pod)
        books = survey.books if survey else Snapshot()
        with suppress(Forbidden):
            if pod.node and (node := self._client.find(NODES, pod.node)):
                books = books.with_node(read_node(node, self._vendors))
        if pod.group and not pod.node:
            try:
                books = surveying.with_members(self._client, self._defaults, books, pod.group)
            except Forbidden:
                pod = replace(pod, group=None)
        known = pods.from_record(pod, body, self._defaults, books, self._is_astray(pod))
        if survey and pod.outside and (fault := self._claim_fault(body)):
            return replace(known, reason="VolumeClaimUnusable", message=fault)
        if survey:
            top, family, volumes = body, None, []
            try:
                top = self._top(body)
                family = None if top is body else self._family(*_key(top))
                if pod.hosts.unmodelled and not survey.namespace:
                    pod = confined(pod, volumes := self._volumes.bound(body))
                    books = books.with_pod(pod)
            except Forbidden as error:
                missing += error.permissions
            known = replace(known, owner=_owner(top, body))
            form, kin = Form(body, self._settings), read_kin(family, body)
            if family and pod.uid in kin.old and (made := self._next_pod(family, body)):
                new = confined(read_pod(made, self._defaults), volumes)
                kin = kin._replace(successor=replace(new, ours=True, gated=False, outside=False))
            survey = survey._replace(books=books)
            known = pods.explain(known, pod, survey, self._planner, form, kin, self._keen_finder())
            known = known if known.spot else replace(known, autoscaler=self._node_request(pod))
        return replace(known, missing_permissions=missing)

    def _node_request(self, pod: Pod) -> str:
        """What the operator last said of a new node for it."""
        with suppress(Forbidden):
            events = self._events(pod.namespace, _about(pod.name))
            own = (each for each in events if each["involvedObject"].get("uid") == pod.uid)
            if told := [each for each in own if each.get("reason") in _OF_AUTOSCALING]:
                return event_words(max(told, key=time_of), self._client.now)
        return ""

    def _keen_finder(self) -> MoveFinder | None:
        if self._finder.long_searches < _MOST_LONG_SEARCHES:
            return self._finder
        self.notes.append("Moves were sought only for the first pods; see kubectl hami defrag.")
        return None

    def _reach(self, running: Pod) -> Reach | None:
        with suppress(Forbidden):
            return self._volumes.reach(running)
        return None

    def _is_astray(self, pod: Pod) -> bool:
        if pod.ours or pod.node or not pod.request.asks:
            return False
        if not pod.request.plain:
            return True
        return isinstance(self._cluster, Survey) and pod.uid in astray(self._cluster)

    def _survey(self, pod: Pod) -> tuple[Survey | None, list[str]]:
        """The most that the user may see, and the rights that they lack for more."""
        if not pods.is_ours_to_place(pod):
            return None, []
        if isinstance(self._cluster, Forbidden):
            return self._own(pod.namespace), list(self._cluster.permissions)
        return self._cluster, []

    def _claim_fault(self, body: Json) -> str:
        """Of a pod that kube-scheduler, which would name the claim, has not seen."""
        where = body["metadata"]["namespace"]
        try:
            for name in sorted(mounted(body)):
                if fault := claim_fault(name, self._volumes.claim(name, where)):
                    return fault
        except Forbidden as error:
            if (note := f"To check volume claims, {error}.") not in self.notes:
                self.notes.append(note)
        return ""

    def _in_turn(self, bodies: Sequence[Json]) -> list[tuple[Pod, Json]]:
        pairs = ((read_pod(body, self._defaults), body) for body in bodies)
        return sorted(pairs, key=lambda pair: queue_order(pair[0]))

    def _top(self, body: Json) -> Json:
        """Its controller's controller and so on, as far as we know their kinds."""
        owner = controller(body)
        resource = RESOURCES.get(owner["kind"])
        if resource and owner["apiVersion"] == f"{resource.group}/{resource.version}":
            found = self._find(owner["kind"], owner["name"], body["metadata"]["namespace"])
            if found and found["metadata"]["uid"] == owner["uid"]:
                return self._top(found) if found["kind"] in _MAKERS.values() else found
        return body

    def _read_family(self, kind: str, name: str, namespace: str) -> Family:
        if not (body := self._find(kind, name, namespace)):
            raise AccessError(f"{kind} {name} has just been deleted")
        labels = body["spec"].get("selector", {}).get("matchLabels", {})
        selector = ",".join(map("=".join, labels.items()))

        def children(kind: str, parents: Sequence[Json]) -> list[Json]:
            uids = {each["metadata"]["uid"] for each in parents}
            found = self._client.items(RESOURCES[kind], namespace, labelSelector=selector)
            return [each | {"kind": kind} for each in found if controller(each)["uid"] in uids]

        makers = children(_MAKERS[kind], [body]) if kind in _MAKERS else [body]
        return Family(body, makers, children("Pod", makers))

    def _get(self, kind: str, name: str, namespace: str) -> Json | None:
        return self._client.find(RESOURCES[kind], name, namespace)

    def _read_events(self, namespace: str, fields: str) -> list[Json]:
        return list(self._client.items(EVENTS, namespace, fieldSelector=fields))

    def _events_if_allowed(self, namespace: str, fields: str = "") -> list[Json]:
        try:
            return self._events(namespace, fields)
        except Forbidden as error:
            self.notes.append(f"To see evictions and pods that were never created, {error}.")
            return []

    @cached_property
    def _cluster(self) -> Survey | Forbidden:
        try:
            return surveying.survey(self._client, self._defaults, planning=True)
        except Forbidden as error:
            return error

    def _survey_namespace(self, namespace: str) -> Survey | None:
        with suppress(Forbidden):
            return surveying.survey_namespace(self._client, self._defaults, namespace)
        return None


def _about(name: str) -> str:
    return f"involvedObject.kind=Pod,involvedObject.name={name}"


def _key(body: Json) -> tuple[str, str, str]:
    return body["kind"], body["metadata"]["name"], body["metadata"]["namespace"]


def _owner(top: Json, pod: Json) -> str:
    if (owner := controller(top))["kind"]:
        return f"{owner['kind']} {owner['name']}"
    return "" if top is pod else f"{top['kind']} {top['metadata']['name']}"
