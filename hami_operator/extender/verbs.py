"""kube-scheduler's four verbs. Its keys are PascalCase, and unused ones arrive as null."""

import time
from collections.abc import Mapping

from aiohttp import web

from hami_operator.cluster.api import ClusterError
from hami_operator.extender.simulation import simulate
from hami_operator.formats import Json
from hami_operator.formats.pods import read_pod
from hami_operator.formats.refusals import explain
from hami_operator.model.books import Stage
from hami_operator.model.pods import Pod
from hami_operator.placement.claims import view
from hami_operator.placement.decisions import SAMPLED_FROM, Verdict
from hami_operator.placement.hosts import has_host_room
from hami_operator.placement.quota import allowance
from hami_operator.reconciler.leading import Leader
from hami_operator.reconciler.term import Parts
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

    def _pod_and_nodes(self, body: Json) -> tuple[Pod, list[str]]:
        with expecting("a filter call with Pod and NodeNames"):
            pod, nodes = read_pod(body["Pod"], self._defaults), body["NodeNames"]
            if not (pod.uid and isinstance(nodes, list) and set(map(type, nodes)) <= {str}):
                raise ValueError("the pod needs a UID, and the names must be a list of strings")
            hash(pod)  # Refuses a list or an object in the place of a plain value.
            return pod, nodes

    async def filter(self, request: web.Request) -> web.Response:
        body = await read_json(request)
        if body.get("Nodes") is not None:
            return reply(simulate(body, self._defaults))
        pod, offered = self._pod_and_nodes(body)
        try:
            reconciler = await self._leader.reconciler()
            started = time.perf_counter()
            verdict = await reconciler.filter(pod, offered)
        except ClusterError as error:
            return reply({"Error": str(error)})
        if not verdict.placement:
            answer = self._refusing(pod, offered, verdict)
        elif pod.has_preferences and self._is_held(pod):
            answer = {"NodeNames": list(self._costs(pod, offered))}
        else:
            answer = {"NodeNames": [verdict.placement.node]}
        timing = self._parts.instruments.decisions.labels(
            "placed" if verdict.placement else "refused"
        )
        timing.observe(time.perf_counter() - started)
        return reply(answer)

    def _is_held(self, pod: Pod) -> bool:
        charge = self._parts.cache.snapshot().charges.get(pod.uid)
        return charge is not None and charge.stage is Stage.HELD

    def _costs(self, pod: Pod, nodes: list[str]) -> dict[str, float]:
        seen = view(self._parts.cache.snapshot(), pod)
        return self._parts.decider.placer.costs(seen, pod, nodes, allowance(seen, pod))

    def _refusing(self, pod: Pod, offered: list[str], verdict: Verdict) -> Json:
        """To be unresolvable only means that kube-scheduler's own preemption cannot help there."""
        assert verdict.refusal is not None
        if verdict.by_node is not None:
            words = {refusal: explain(refusal) for refusal in set(verdict.by_node.values())}
            failed = {name: words[refusal] for name, refusal in verdict.by_node.items()}
            return {"NodeNames": [], "FailedAndUnresolvableNodes": failed}
        text = explain(verdict.refusal)
        failed = dict.fromkeys(offered, text)
        crowded: dict[str, str] = {}
        if len(offered) >= SAMPLED_FROM:
            # kube-scheduler counts reasons over its sample, and retries at once whenever the
            # counts change. So answer for every node, in the same words.
            for name, book in self._parts.cache.snapshot().nodes.items():
                roomy = name in failed or has_host_room(book, pod.request)
                (failed if roomy else crowded)[name] = text
        return {"NodeNames": [], "FailedNodes": crowded, "FailedAndUnresolvableNodes": failed}

    async def prioritize(self, request: web.Request) -> web.Response:
        costs = self._costs(*self._pod_and_nodes(await read_json(request)))
        best, worst = min(costs.values(), default=0), max(costs.values(), default=0)
        return reply(
            [
                {"Host": name, "Score": int(TOP_SCORE * (worst - cost) / ((worst - best) or 1))}
                for name, cost in costs.items()
            ]
        )

    async def preempt(self, request: web.Request) -> web.Response:
        body = await read_json(request)
        with expecting("a preempt call with Pod and NodeNameToMetaVictims"):
            pod = read_pod(body["Pod"], self._defaults)
            proposed = {
                node: [str(victim["UID"]) for victim in victims["Pods"] or ()]
                for node, victims in body["NodeNameToMetaVictims"].items()
            }
        try:
            approved = await (await self._leader.reconciler()).preempt(pod, proposed)
        except ClusterError:
            approved = {}
        victims = {
            node: {"Pods": [{"UID": uid} for uid in uids]} for node, uids in approved.items()
        }
        return reply({"NodeNameToMetaVictims": victims})

    async def bind(self, request: web.Request) -> web.Response:
        body, started = await read_json(request), time.perf_counter()
        fields = [body.get(key) for key in ("PodUID", "PodNamespace", "PodName", "Node")]
        if not all(field and isinstance(field, str) for field in fields):
            raise web.HTTPBadRequest(text="bind needs PodUID, PodNamespace, PodName and Node")
        try:
            await (await self._leader.reconciler()).binder.bind(*map(str, fields))
            failure = ""
        except ClusterError as error:
            failure = str(error)
        timing = self._parts.instruments.binds.labels("failed" if failure else "bound")
        timing.observe(time.perf_counter() - started)
        return reply({"Error": failure})
