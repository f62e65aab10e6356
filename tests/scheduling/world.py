"""An API server, a kube-scheduler and a reconciler around the scheduler, on a virtual clock."""

import math
from collections import Counter, deque
from dataclasses import replace
from datetime import UTC, datetime

from immutables import Map

from hami_operator.model.disruptions import Budget
from hami_operator.model.hosts import Hosts, Peers, Spread
from hami_operator.model.idleness import Report
from hami_operator.model.parts import CARD
from hami_operator.model.pods import Group
from hami_operator.model.queues import Entry, Queue
from hami_operator.model.refusals import Refusal
from hami_operator.model.selectors import Requirement
from hami_operator.scheduling import effects
from hami_operator.scheduling.keeping import Tuning
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.scheduler import Scheduler
from tests import values
from tests.scheduling import oracle

HOST, ZONE = "host", "zone"


def peers(app, key=HOST, namespace="default"):
    return Peers(key, (Requirement("app", "In", (app,)),), (namespace,))


def apart(app, key=HOST):
    return Hosts(apart=(peers(app, key),))


def near(app, key=ZONE):
    return Hosts(near=(peers(app, key),))


def spread(app, key=ZONE):
    return Hosts(spreads=(Spread(peers(app, key)),))


def entry(guaranteed=0, limit=None, model=""):
    return Entry(model, round(guaranteed * CARD), limit and round(limit * CARD))


def only(*names):
    return Hosts(((Requirement(HOST, "In", names),),))


class RestlessError(AssertionError):
    pass


class World:
    """kube-scheduler here retries a pod that we refused only when we wake it."""

    patience = 20_000

    def __init__(self, **tuning):
        self.now, self.tuning, self.queues = 1e9, Tuning(**tuning), {}
        self.nodes, self.pods, self.quotas, self.budgets = {}, {}, {}, {}
        self.ledger = Ledger()
        self.scheduler = Scheduler(self.ledger, Planner(), self.tuning)
        self.queue, self.unschedulable = deque(), set()
        self.assumed, self.in_bind, self.arriving = {}, set(), deque()
        self.due, self.claims, self.refusals = deque(), {}, {}
        self.evicted, self.placed, self.wakes = [], [], Counter()
        self.stuck, self.unevictable, self.unwakeable = set(), set(), set()
        self.unbindable, self.backing_off = set(), []
        self.nominated = {}
        self.lonely = set()
        """Pods that lacked their peers everywhere. No wake-up reaches those."""
        self.unusable = lambda pod, node: False
        """What only kube-scheduler knows, such as the zone of a volume."""
        self.reach, self.reads = lambda pod: None, []
        """What reading a pod's claims gives, and the pods that were asked for."""
        self.deployed = set()
        self.replaces = lambda pod: pod.remade and pod.owner in self.deployed
        self.is_stateful = lambda pod: False
        """It is replaced only once it has gone."""
        self.steps, self._version = 0, 0

    @property
    def books(self):
        return self.ledger.books

    @property
    def bound(self):
        return [pod for pod in self.pods.values() if pod.node]

    @property
    def unbound(self):
        return [pod for pod in self.pods.values() if not pod.node]

    def node(self, name, cards=1, zone="x", **fields):
        labels = Map({HOST: name, ZONE: zone})
        return self.put_node(values.node(name, cards, labels=labels, **fields))

    def put_node(self, node):
        self.nodes[node.name], self._version = node, self._version + 1
        self.ledger.see_node(node, self._version)
        self._requeue()

    def quota(self, quota):
        self.quotas[quota.namespace] = quota
        self.ledger.see_quotas(quota.namespace, quota.name, [quota])

    def gpu_queue(self, name, *entries, **fields):
        """Unless told otherwise it has the namespace of its name, and is the youngest."""
        known = self.queues.get(name)
        given = {
            "namespaces": (name,),
            "created": known.created if known else f"{len(self.queues)}",
        }
        self.queues[name] = Queue(name, entries=entries, **given | fields)
        self.ledger.see_queue(self.queues[name])

    def budget(self, app, allowed, **fields):
        self.budgets[app] = Budget("default", app, peers(app).selector, allowed, **fields)
        self.ledger.see_budget(self.budgets[app])

    def create(self, app, count=1, memory=0, cards=1, cpu=0, others=(), minimum=0, **fields):
        """Without `memory` it asks for whole cards."""
        asks = [values.ask(memory, fields.pop("cores", 0 if memory else 100), cards)] * bool(cards)
        wants = values.request(*asks, cpu=cpu, others=others)
        if minimum:
            fields["group"] = Group(fields.get("namespace", "default"), app, minimum)
        fields = {"labels": Map(app=app)} | fields
        return [self.add(values.pod(wants=wants, **fields)) for _ in range(count)]

    def deploy(self, app, count=1, on=None, **fields):
        """Running pods of one controller, which are free to start again on any node."""
        hosts = fields.pop("hosts", Hosts())
        self.deployed.add(app)
        pods = self.run(app, count, on, **{"owner": app, "remade": True} | fields)
        return [self.put(replace(pod, hosts=hosts, demands=hosts)) for pod in pods]

    def idle(self, *pods, seconds=3600):
        """What each node's agent reports."""
        for name in self.nodes:
            idle = Map({pod.uid: seconds for pod in pods if pod.node == name})
            self.ledger.see_report(name, Report(math.inf, idle))

    def add(self, pod):
        created = f"{datetime.fromtimestamp(self.now, UTC):%Y-%m-%dT%H:%M:%SZ}"
        self.queue.append(pod.uid)
        return self.put(replace(pod, created=created))

    def run(self, app, count=1, on=None, **fields):
        pods = self.create(app, count, **fields | ({"hosts": only(on)} if on else {}))
        self.settle(0)
        assert all(self.pods[pod.uid].node for pod in pods)
        return [self.pods[pod.uid] for pod in pods]

    def put(self, pod):
        self._version += 1
        self.pods[pod.uid] = pod = replace(pod, version=self._version)
        self.ledger.see_pod(pod)
        return pod

    def terminate(self, uid, grace=2):
        if not (pod := self.pods[uid]).terminating:
            self.put(replace(pod, terminating=True, deadline=self.now + grace, grace=grace))
            self._requeue()

    def remove(self, uid):
        pod = self.pods.pop(uid)
        self.ledger.lose_pod(uid)
        if self.is_stateful(pod) and any(each.uid == uid for each in self.evicted):
            self.remake(pod)
        self._requeue()

    def ungate(self, uid):
        self.put(replace(self.pods[uid], gated=False))
        self.queue.append(uid)

    def running(self, app):
        staying = (pod for pod in self.bound if not pod.terminating)
        return [pod for pod in staying if pod.labels["app"] == app]

    def reasons(self, app):
        waiting = (pod for pod in self.unbound if pod.labels["app"] == app)
        known = {uid: each.refusal for uid, each in self.books.waiting.items()}
        return {
            (known if pod.outside else known | self.refusals)[pod.uid].reason for pod in waiting
        }

    def _requeue(self):
        self.queue += sorted(self.unschedulable)
        self.unschedulable.clear()
        self.lonely.clear()

    def attempt(self):
        """One cycle of kube-scheduler."""
        self.queue = deque(uid for uid in dict.fromkeys(self.queue) if uid in self.pods)
        if not self.queue:
            return
        self.queue.remove(uid := max(self.queue, key=lambda uid: self.pods[uid].priority))
        if (pod := self.pods[uid]).node or uid in self.assumed or pod.outside or pod.gated:
            return
        present = [*self.bound, *self.assumed.values()]
        offered = [name for name in self.nodes if self._passes(pod, name, present)]
        answer = self.scheduler.filter(pod, offered, self.now) if offered else None
        if answer and answer.nodes:
            self.assumed[uid] = replace(pod, node=answer.nodes[-1])
            self.arriving.append(uid)
            return
        if not offered and not all(oracle.is_peer(each, pod) for each in pod.hosts.near):
            self.lonely.add(uid)
        if answer:
            self.refusals[uid] = answer.refusal
        if not pod.refused:
            self.put(replace(pod, refused=True))
        if len(offered) < len(self.nodes):
            self.unschedulable.add(uid)
        self._propose(pod, offered, present)

    def _passes(self, pod, name, others):
        """Nominated pods of no lower priority count too, with their resources."""
        here = (self.pods.get(uid) for uid, node in self.nominated.items() if node == name)
        nominees = [
            replace(each, node=name, hosts=Hosts(), labels=Map())
            for each in filter(None, here)
            if each.priority >= pod.priority and each.uid != pod.uid
            if not (each.node or each.uid in self.assumed)
        ]
        hosts = oracle.is_host(self.nodes, [*others, *nominees], pod, name)
        return hosts and not self.unusable(pod, name)

    def _propose(self, pod, offered, present):
        proposed = {}
        for name in self.nodes.keys() - set(offered) if pod.may_preempt else ():
            victims = [
                each for each in present if each.node == name and each.priority < pod.priority
            ]
            if self._passes(pod, name, [each for each in present if each not in victims]):
                for victim in list(victims):
                    if self._passes(
                        pod, name, [e for e in present if e is victim or e not in victims]
                    ):
                        victims.remove(victim)
                proposed[name] = [victim.uid for victim in victims]
        if proposed:
            self.scheduler.propose(pod, proposed, self.now)

    def arrive(self):
        """One bind call begins."""
        if not self.arriving or (uid := self.arriving.popleft()) not in self.assumed:
            return
        if not self._secure(uid) or uid in self.unbindable:
            self.fail_bind(uid)
        elif self.scheduler.arrive(uid, self.now):
            self._bind(uid)
        else:
            self.in_bind.add(uid)

    def _secure(self, uid):
        if uid not in self.pods:
            return None
        secured = self.scheduler.secure(self.pods[uid], self.assumed[uid].node, self.now)
        return None if isinstance(secured, Refusal) else secured

    def _bind(self, uid):
        if not (charge := self._secure(uid)):
            self.fail_bind(uid)
            return
        self.scheduler.sending(uid, self.now)
        del self.assumed[uid]
        where = {"node": charge.node, "allocation": charge.allocation, "bound_at": int(self.now)}
        where |= {"demands": self.pods[uid].hosts, "meek": False}
        where |= {"replacements": self.claims[uid].replacements} if uid in self.claims else {}
        self.placed.append(replace(self.pods[uid], **where))
        self.put(self.placed[-1])
        self._requeue()

    def fail_bind(self, uid):
        del self.assumed[uid]
        self.in_bind.discard(uid)
        self.scheduler.bind_failed(uid, self.now)
        (self.backing_off if uid in self.unbindable else self.queue).append(uid)
        self._requeue()

    def step(self):
        self.steps += 1
        self.scheduler.step(self.now)
        self.collect()

    def collect(self):
        self.due += self.scheduler.effects()

    def carry_out(self):
        """One effect."""
        self.collect()
        match self.due.popleft() if self.due else None:
            case effects.Wake(pod) if pod.uid in self.unwakeable:
                self.scheduler.wake_failed(pod.uid)
            case effects.Wake(pod, node) if pod.uid in self.pods and not self.pods[pod.uid].node:
                self.nominated |= {pod.uid: node} if node else {}
                self.wakes[pod.uid] += 1
                self.put(replace(self.pods[pod.uid], woken=int(self.now * 1e9)))
                if pod.uid not in self.lonely:
                    self.queue.append(pod.uid)
            case effects.LetIn(pod) if pod.uid in self.pods and self.pods[pod.uid].outside:
                self.put(replace(self.pods[pod.uid], outside=False, woken=int(self.now * 1e9)))
                self.queue.append(pod.uid)
            case effects.StoreClaims(plan, claims):
                self._store(plan, claims)
            case effects.ClearClaim(pod):
                self.claims.pop(pod.uid, None)
                self.nominated.pop(pod.uid, None)
                self._requeue()
                self.queue.append(pod.uid)
            case effects.Prepare(plan, claims, nominate):
                self.nominated |= {each.seat.pod.uid: each.seat.node for each in claims if nominate}
                refused = [each for each in plan.victims if not self._may_go(each.pod.uid)]
                self._store(plan, () if refused else claims)
                self.scheduler.prepared(plan, refused, not refused, self.now)
            case effects.ReadVolumes(pods, running):
                self.reads += pods
                self.scheduler.volumes_read({pod.uid: self.reach(pod) for pod in pods}, running)
            case effects.MarkMeek(pod) if pod.uid in self.pods and not self.pods[pod.uid].node:
                self.put(replace(self.pods[pod.uid], meek=True))
            case effects.Evict(plan):
                self._evict(plan)
            case effects.Resume(uids, refusal):
                for uid in [uid for uid in uids if uid in self.in_bind]:
                    self.in_bind.remove(uid)
                    self.fail_bind(uid) if refusal else self._bind(uid)

    def _store(self, plan, claims):
        for claim in claims if self.books.is_current(plan) else ():
            self.claims[claim.seat.pod.uid] = claim
            self.queue.append(claim.seat.pod.uid)

    def _may_go(self, uid):
        if not (pod := self.pods.get(uid)) or pod.terminating:
            return True
        budget = pod.namespace == "default" and self.budgets.get(pod.labels["app"])
        free = not budget or budget.allowed > 0 or (budget.frees_unready and not pod.ready)
        return free and uid not in self.unevictable

    def _evict(self, plan):
        if not self.books.is_current(plan):
            self.scheduler.spared(plan, [], plan.victims, self.now)
            return
        for at, victim in enumerate(plan.victims):
            if not self._may_go(victim.pod.uid):
                self.scheduler.spared(plan, [victim], plan.victims[at + 1 :], self.now)
                return
            if (pod := self.pods.get(victim.pod.uid)) and not pod.terminating:
                self.evicted.append(pod)
                self.terminate(pod.uid)
                if pod.ready and pod.namespace == "default" and pod.labels["app"] in self.budgets:
                    budget = self.budgets[pod.labels["app"]]
                    self.budget(budget.name, budget.allowed - 1, frees_unready=budget.frees_unready)
                if self.replaces(pod) and not self.is_stateful(pod):
                    self.remake(pod)

    def remake(self, pod):
        fresh = {
            "node": "",
            "allocation": (),
            "refused": False,
            "terminating": False,
            "bound_at": 0,
        }
        fresh |= {"replacements": ()}
        self.add(replace(pod, uid=f"{pod.uid}+", consent=pod.consent._replace(way=None), **fresh))

    def tick(self, seconds=0.5):
        self.now += seconds
        self.queue += self.backing_off
        self.backing_off = []
        for pod in self.bound:
            if pod.terminating and self.now >= pod.deadline and pod.uid not in self.stuck:
                self.remove(pod.uid)
        self.scheduler.tick(self.now)

    def fail_over(self):
        """A new leader starts from what the API server holds."""
        self.assumed, self.in_bind, self.arriving, self.due = {}, set(), deque(), deque()
        self.ledger.abdicate()
        self.scheduler = Scheduler(self.ledger, Planner(), self.tuning)
        self.scheduler.take_over(self.unbound, self.claims, self.now)
        while self.scheduler.is_sharing:
            self.step()
        self.queue += (pod.uid for pod in self.unbound)

    def drain(self):
        """Do all that takes no time."""
        for _ in range(self.patience):
            self.collect()
            if self.scheduler.is_busy:
                self.step()
            elif self.due:
                self.carry_out()
            elif self.arriving:
                self.arrive()
            elif self.queue:
                self.attempt()
            else:
                return
        raise RestlessError("it never comes to rest")

    def settle(self, seconds=20):
        self.drain()
        end = self.now + seconds
        while self.now < end:
            self.tick(0.5 if self.books.reservations or self.books.terminating else 4)
            self.drain()
