"""What would become of a manifest if it were applied now."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from hami_operator.admission.trial import UNKNOWN
from hami_operator.console import client as api
from hami_operator.console.client import Client, Forbidden
from hami_operator.console.controllers import KUEUE_QUEUE
from hami_operator.console.fit import native, needs, objects, rooms, updates, vacating
from hami_operator.console.fit.admitting import Admitting
from hami_operator.console.fit.answers import REFUSED, Answer, Answers, Vacated
from hami_operator.console.fit.manifest import Manifest
from hami_operator.console.fit.objects import section
from hami_operator.console.fit.questions import Case, cases, count_against, count_daemons
from hami_operator.console.fit.server import Owned, Server
from hami_operator.console.fit.tried import Fault, Tried
from hami_operator.console.fit.verdicts import verdict
from hami_operator.console.fit.workloads import Contents
from hami_operator.console.moves import has_movers
from hami_operator.console.surveying import survey, survey_namespace
from hami_operator.console.text import some
from hami_operator.console.volumes import Volumes
from hami_operator.formats import FormatError, Json, is_name, names, shown
from hami_operator.formats.publication import Publication
from hami_operator.formats.quotas import read_quotas
from hami_operator.model.books import Snapshot
from hami_operator.model.reservations import MOVABLE

MOST_PODS = 10_000
_CALLS_AT_ONCE = 8


class WhatIf:
    def __init__(
        self, client: Client, manifest: Manifest, published: Publication, without: Sequence[str]
    ) -> None:
        """`without` names nodes to leave out. Their pods are placed first."""
        self._server, self._manifest, self._settings = Server(client), manifest, published.settings
        self._defaults, self._moves_unasked = published.defaults, published.moves_unasked
        self._own_books = cache(self._survey_namespace)
        self._cluster: Snapshot | None
        self._loosens, self._without = False, without
        try:
            books = survey(client, self._defaults, planning=True).books
            self._cluster = self._with_quotas(books)
            self._loosens = self._cluster.quotas != books.quotas
        except Forbidden:
            if without:
                raise
            self._cluster = None

    def _survey_namespace(self, namespace: str) -> Snapshot:
        return self._with_quotas(
            survey_namespace(self._server.client, self._defaults, namespace).books
        )

    def _with_quotas(self, books: Snapshot) -> Snapshot:
        for body in self._manifest.bodies:
            if body["kind"] == "ResourceQuota":
                self._server.check(body | {"apiVersion": "v1"})
                quotas = read_quotas(self._settled(body), self._defaults)
                where = self._manifest.namespace(body)
                books = books.with_quotas(where, objects.name(body), quotas)
        return books

    def _settled(self, body: Json) -> Json:
        return updates.as_new(objects.without_nulls(body), self._manifest.namespace(body))

    def _books(self, namespace: str) -> Snapshot:
        return self._cluster or self._own_books(namespace)

    def answer(self, found: Sequence[tuple[Json, Contents]], replicas: int | None) -> Answers:
        asking = [(body, contents) for body, contents in found if any(contents)]
        others = (body for body, contents in found if not any(contents))
        skipped = [objects.title(body) for body in others if body["kind"] != "ResourceQuota"]
        counts = (replicas or w.count.pods for _, contents in asking for w in contents.workloads)
        if sum(counts) > MOST_PODS:
            raise FormatError(f"that is more than {MOST_PODS:,} pods; ask about fewer")
        namespaces = sorted({self._manifest.namespace(body) for body, _ in asking})
        leaving = self._leaving()
        for namespace in namespaces:
            self._books(namespace)  # Without the rights for this, there is nothing to say.
        admitting = Admitting(self._server, self._manifest, self._settings, self._books)
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            tried = list(
                pool.map(lambda each: admitting.try_out(each[0], each[1], bool(replicas)), asking)
            )
        vacated = self._vacate(leaving, tried)
        every = [
            case
            for each in tried
            for case in cases(
                each, replicas, self._manifest.least_replicas(each.body), self._defaults
            )
        ]
        placed = [case for case in every if case.is_placed]
        quotas = {each: self._count_quotas(each, placed) for each in namespaces}
        room = dict(zip(map(id, placed), self._rooms(placed), strict=True))
        for case in placed:
            if case.tried.body["kind"] == "DaemonSet":
                count_daemons(quotas[case.tried.namespace], case, room[id(case)].room.wanted)
        answers = [verdict(c, room.get(id(c)), self._cluster, self._defaults) for c in every]
        answers += (_unread(each) for each in tried if each.contents.unread)
        unchecked = list(dict.fromkeys(self._unchecked(tried, placed)))
        if any(body["spec"].get("resourceClaims") for body in leaving):
            unchecked.append("the resource claims of the nodes' pods")
        fits = all(each.fits for each in answers) and (not vacated or vacated.fits)
        if (
            not fits
            and self._moves_unasked
            and self._cluster
            and has_movers(self._cluster, MOVABLE)
        ):
            unchecked.append("whether the operator would move pods that are marked movable")
        return Answers(fits, answers, skipped, unchecked, vacated)

    def _leaving(self) -> list[Json]:
        client, found = self._server.client, list[Json]()
        for name in self._without:
            if not (is_name(name) and client.find(api.NODES, name)):
                raise FormatError(f"there is no node {shown(name)}")
            found += client.items(api.PODS, fieldSelector=f"spec.nodeName={name}")
        return found

    def _vacate(self, bodies: Sequence[Json], tried: Sequence[Tried]) -> Vacated | None:
        """The manifest's own pods there count as waiting, and are answered for with it."""
        if not (self._without and self._cluster):
            return None
        own = set()
        for pod in (owned.pod for each in tried for owned in each.owned):
            if pod["spec"].get("nodeName") in self._without:
                own.add(pod["metadata"]["uid"])
        for each in tried:
            each.owned = [_unbound(o) if o.pod["metadata"]["uid"] in own else o for o in each.owned]
        others = [body for body in bodies if body["metadata"]["uid"] not in own]
        going = vacating.leavers(self._cluster, others, Volumes(self._server.client))
        vacated, self._cluster = vacating.vacate(
            self._cluster, self._without, list(going), self._defaults.vendors
        )
        return vacated

    def _count_quotas(self, namespace: str, placed: list[Case]) -> native.Quotas:
        brought = list(map(self._settled, self._manifest.all("ResourceQuota", namespace)))
        bodies = native.in_force(self._server.items(api.QUOTAS, namespace) or [], brought)
        pods = self._server.items(api.PODS, namespace) if bodies else None
        if pods is not None and any(native.ALL_PODS in section(b, "spec", "hard") for b in bodies):
            pods = pods + self._server.finished(namespace)
        quotas = native.Quotas(bodies, pods or (), self._defaults)
        own = [case for case in placed if case.tried.namespace == namespace]
        count_against(quotas, own)
        tally = needs.Tally(bodies, self._server, self._manifest)
        for case in own:
            claim = needs.missing_claim(case, self._server, self._manifest)
            case.faults += filter(None, (tally.add(case), claim))
        for case in () if self._manifest.all("LimitRange", namespace) else own:
            lack = case.new and quotas.unstated(case.part.pod or {})
            # Without a dry run, we do not know what a LimitRange would have filled in.
            if lack and (case.had_dry_run or self._server.items(api.LIMIT_RANGES, namespace) == []):
                case.part.fault = case.part.fault or Fault(REFUSED, lack, final=False)
        return quotas

    def _rooms(self, placed: list[Case]) -> list[rooms.Found]:
        questions = [case.question() for case in placed]
        if self._cluster or not placed:
            batches = [each.batch(self._defaults) for each in questions]
            forms = [case.form(self._settings) for case in placed]
            books, vendors = self._cluster or Snapshot(), self._defaults.vendors
            return rooms.in_books(batches, forms, books, vendors, self._loosens)
        if len(namespaces := sorted({case.tried.namespace for case in placed})) > 1:
            raise FormatError(
                f"the workloads are in {some(namespaces)}. Without the ClusterRole hami-viewer, "
                "ask about one namespace at a time"
            )
        books = self._books(namespaces[0])
        return rooms.for_member(questions, self._server.client, books, self._defaults)

    def _unchecked(self, tried: Sequence[Tried], placed: Sequence[Case]) -> Iterator[str]:
        specs = [case.part.pod["spec"] for case in placed if case.part.pod]
        volumes = [volume for spec in specs for volume in spec.get("volumes") or ()]
        labels = [section(each.body, "metadata", "labels") for each in tried]
        labels += (section(c.part.pod or {}, "metadata", "labels") for c in placed)
        gates = sorted({g["name"] for spec in specs for g in spec.get("schedulingGates") or ()})
        gates = [each for each in gates if each != names.GATE]
        queues = sorted({str(each[KUEUE_QUEUE]) for each in labels if KUEUE_QUEUE in each})
        old = {pod["metadata"]["uid"] for case in placed for pod in case.old}
        pods = self._cluster.pods.values() if self._cluster else ()
        waits = any(pod.ours and not pod.node and pod.uid not in old for pod in pods)
        makes_room = any(pod["spec"].get("nodeName") for case in placed for pod in case.old)
        present = {
            "its volumes": any("persistentVolumeClaim" in v or "ephemeral" in v for v in volumes),
            "its resource claims": any(spec.get("resourceClaims") for spec in specs),
            f"when Kueue admits it from the queue {some(queues)}": bool(queues),
            f"when the scheduling gate {some(gates)} is lifted": bool(gates),
            "its nodeName": any(spec.get("nodeName") for spec in specs),
            "pods that already wait": (waits or not self._cluster) and not makes_room,
        }
        yield from (what for what, holds in present.items() if holds)
        for case in placed:
            # Kueue suspends the Jobs in its queues, and resumes them itself.
            is_queued = KUEUE_QUEUE in section(case.tried.body, "metadata", "labels")
            if (pause := case.part.workload.count.pause) and not is_queued:
                yield f"when {objects.title(case.tried.body)}, which has {pause}: true, is resumed"
        for each in tried:
            yield from each.unchecked
            ranges = self._manifest.all("LimitRange", each.namespace)
            yield from (f"the manifest's {objects.title(body)}" for body in ranges)


def _unbound(owned: Owned) -> Owned:
    return owned._replace(pod=owned.pod | {"spec": owned.pod["spec"] | {"nodeName": ""}})


def _unread(tried: Tried) -> Answer:
    where = some(tried.contents.unread)
    doubt = (
        UNKNOWN,
        f"{where} may ask for cards, outside any pod template; ask about its pods instead",
    )
    reason, message = tried.fault[:2] if tried.fault and not tried.parts else doubt
    name = objects.name(tried.body)
    return Answer(tried.body["kind"], tried.namespace, name, 0, reason=reason, message=message)
