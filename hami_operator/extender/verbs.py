"""kube-scheduler's four verbs. Its keys are PascalCase, and unused ones arrive as null."""

import time
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from hami_operator.cluster.api import ClusterError
from hami_operator.extender.simulation import simulate
from hami_operator.formats import Json
from hami_operator.formats.pods import read_pod, version
from hami_operator.formats.refusals import discreet, explain, unformatted
from hami_operator.model.pods import Pod
from hami_operator.reconciler.leading import Leader
from hami_operator.reconciler.term import Parts
from hami_operator.scheduling.evidence import SAMPLED_FROM
from hami_operator.scheduling.scheduler import Answer
from hami_operator.serving import Handler, expecting, read_json, reply

TOP_SCORE = 10


class Extender:
    def __init__(self, parts: Parts, leader: Leader) -> None:
        self._parts, self._leader = parts, leader
        self._defaults = parts.settings.defaults

    @property
    def routes(self) -> Mapping[str, Handler]:
        verbs = (self.filter, self.prioritize, self.preempt, self.bind)
        return {f"POST /{verb.__name__}": verb for verb in verbs}

    def _pod(self, body: Json) -> Pod:
        """Our watch has nearly always read this very version already."""
        known = self._parts.cache.snapshot().pods.get(body["metadata"].get("uid", ""))
        if known and known.version == version(body):
            return known
        pod = read_pod(body, self._defaults)
        hash(pod)  # Refuses a list or an object in the place of a plain value.
        return pod

    def _pod_and_nodes(self, body: Json) -> tuple[Pod, list[str]]:
        with expecting("a filter call with Pod and NodeNames"):
            pod, nodes = self._pod(body["Pod"]), body["NodeNames"]
            if not (pod.uid and isinstance(nodes, list) and set(map(type, nodes)) <= {str}):
                raise ValueError("the pod needs a UID, and the names must be a list of strings")
            return pod, nodes

    async def filter(self, request: web.Request) -> web.Response:
        body = await read_json(request)
        if body.get("Nodes") is not None:
            return reply(simulate(body, self._defaults, self._parts.cache.snapshot()))
        pod, offered = self._pod_and_nodes(body)
        try:
            reconciler = await self._leader.reconciler()
            started = time.perf_counter()
            answer = await reconciler.filter(pod, offered)
        except ClusterError as error:
            return reply({"Error": unformatted(str(error))})
        body = {"NodeNames": answer.nodes} if answer.nodes else self._refusing(pod, offered, answer)
        timing = self._parts.instruments.decisions.labels("placed" if answer.nodes else "refused")
        timing.observe(time.perf_counter() - started)
        return reply(body)

    def _refusing(self, pod: Pod, offered: list[str], answer: Answer) -> Json:
        """To be unresolvable only means that kube-scheduler's own preemption cannot help there."""
        assert answer.refusal is not None
        vendor = self._parts.settings.defaults.vendors[pod.vendor]
        if answer.by_node is not None:
            refusals = set(answer.by_node.values())
            words = {each: explain(discreet(each, pod.namespace), vendor) for each in refusals}
            failed = {name: words[refusal] for name, refusal in answer.by_node.items()}
            return {"NodeNames": [], "FailedAndUnresolvableNodes": failed}
        text = explain(discreet(answer.refusal, pod.namespace), vendor)
        failed, others = dict.fromkeys(offered, text), {}
        if len(offered) >= SAMPLED_FROM:
            # kube-scheduler counts reasons over its sample, and retries at once whenever the
            # counts change. So answer for every node, in the same words.
            others = {n: text for n in self._parts.cache.snapshot().nodes if n not in failed}
        if pod.hosts.unmodelled:  # Only its preemption can show which full nodes suit the volumes.
            return {"NodeNames": [], "FailedNodes": others, "FailedAndUnresolvableNodes": failed}
        return {"NodeNames": [], "FailedAndUnresolvableNodes": failed | others}

    async def prioritize(self, request: web.Request) -> web.Response:
        pod, nodes = self._pod_and_nodes(await read_json(request))
        books = self._parts.cache.snapshot().without_charge(pod.uid)
        costs = self._parts.planner.costs(books, pod, nodes)
        best, worst = min(costs.values(), default=0), max(costs.values(), default=0)
        return reply(
            [
                {"Host": name, "Score": int(TOP_SCORE * (worst - cost) / ((worst - best) or 1))}
                for name, cost in costs.items()
            ]
        )

    async def preempt(self, request: web.Request) -> web.Response:
        """It may delete nobody. We evict by a plan of our own, which covers the cards too."""
        body = await read_json(request)
        with expecting("a preempt call with Pod and NodeNameToMetaVictims"):
            pod = self._pod(body["Pod"])
            proposed = {
                node: [str(victim["UID"]) for victim in victims["Pods"] or ()]
                for node, victims in body["NodeNameToMetaVictims"].items()
            }
        with suppress(ClusterError):
            if await (await self._leader.reconciler()).propose(pod, proposed):
                # After any other answer kube-scheduler would clear the pod's nomination.
                raise web.HTTPConflict(text="room is being made for this pod already")
        return reply({"NodeNameToMetaVictims": {}})

    async def bind(self, request: web.Request) -> web.Response:
        body, started = await read_json(request), time.perf_counter()
        fields = [body.get(key) for key in ("PodUID", "PodNamespace", "PodName", "Node")]
        if not all(field and isinstance(field, str) for field in fields):
            raise web.HTTPBadRequest(text="bind needs PodUID, PodNamespace, PodName and Node")
        try:
            await (await self._leader.reconciler()).binder.bind(*map(str, fields))
            failure = ""
        except ClusterError as error:
            failure = unformatted(str(error))
        timing = self._parts.instruments.binds.labels("failed" if failure else "bound")
        timing.observe(time.perf_counter() - started)
        return reply({"Error": failure})
