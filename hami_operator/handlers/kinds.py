"""How each kind of object enters and leaves the books."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from immutables import Map

from hami_operator.cluster.api import Api, ClusterError, path
from hami_operator.formats import Json, pods, queues, reports
from hami_operator.formats.consent import read_consent
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import SLICE_VERSIONS, read_node, read_slice
from hami_operator.formats.quotas import read_limit_range, read_quotas
from hami_operator.formats.selectors import read_budget, read_labels
from hami_operator.model.books import Snapshot
from hami_operator.model.idleness import SILENT
from hami_operator.model.nodebooks import absent
from hami_operator.model.pods import Pod
from hami_operator.scheduling.ledger import Ledger
from hami_operator.vendors.nvidia import NVIDIA


class Kind(ABC):
    plural: str
    group = ""
    versions: tuple[str, ...] = ("v1",)
    """Those that `see` can read, the best first."""
    optional = False
    """A cluster need not have it."""
    custom = False
    """Its definition may come and go while we run."""
    field_selector = ""

    def __init__(self, defaults: Defaults) -> None:
        self.defaults = defaults

    def path(self, version: str) -> str:
        return path(self.plural, group=self.group and f"{self.group}/{version}")

    async def discover(self, api: Api) -> str | None:
        """The version to watch. None for an optional kind that the cluster lacks."""
        for version in self.versions:
            served = await api.find(self.path(version).removesuffix(f"/{self.plural}"))
            if served and any(each["name"] == self.plural for each in served["resources"]):
                # Without the right to list, fail in one line now. Later it looks like a slow start.
                await api.get(self.path(version), limit="1")
                return version
        if not self.optional:
            raise ClusterError(f"the API server does not serve {self.path(self.versions[0])}")
        return None

    def key(self, body: Json) -> str:
        """`namespace/name`, or the name of an object that has no namespace."""
        metadata = body["metadata"]
        return f"{metadata.get('namespace', '')}/{metadata['name']}".removeprefix("/")

    @abstractmethod
    def known(self, books: Snapshot) -> Iterable[str]: ...

    def heard_of(self, books: Snapshot, version: int) -> Iterable[str]:
        """Those that existed by this version, as we know from elsewhere than their watch."""
        return ()

    def may_replace(self, books: Snapshot, body: Json) -> bool:
        """Whether this listed object has to wait until those that the list lacks are removed."""
        return False

    @abstractmethod
    def see(self, ledger: Ledger, body: Json, listed: bool) -> None: ...

    @abstractmethod
    def lose(self, ledger: Ledger, key: str) -> None: ...

    @abstractmethod
    def entry(self, books: Snapshot, key: str) -> object:
        """The part that matters for placement, to tell whether a list repaired anything."""


class Pods(Kind):
    plural = "pods"
    field_selector = pods.LIVE

    def __init__(self, defaults: Defaults, arrived: Callable[[Pod], None]) -> None:
        super().__init__(defaults)
        self._arrived = arrived

    def key(self, body: Json) -> str:
        return str(body["metadata"]["uid"])

    def known(self, books: Snapshot) -> Iterable[str]:
        return books.pods

    def heard_of(self, books: Snapshot, version: int) -> Iterable[str]:
        # kube-scheduler can bring a pod that comes and goes within one gap in our watch.
        waiting = (waiter.pod for waiter in books.waiting.values())
        held = (books.charges[uid].pod for uid in books.holds)
        return [pod.uid for pod in (*waiting, *held) if pod.version <= version]

    def may_replace(self, books: Snapshot, body: Json) -> bool:
        # Counted beside the deleted pod whose share it took, it would overcommit the card.
        return self._is_news(books, body)

    def _is_news(self, books: Snapshot, body: Json) -> bool:
        old = books.pods.get(self.key(body))
        return not old or old.version != pods.version(body)

    def see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        if not self._is_news(ledger.books, body):
            return
        pod = pods.read_pod(body, self.defaults)
        if pod.uid not in ledger.books.pods and (pod.ours or pod.allocation):
            self._arrived(pod)
        ledger.see_pod(pod, listed)

    def lose(self, ledger: Ledger, key: str) -> None:
        ledger.lose_pod(key)

    def entry(self, books: Snapshot, key: str) -> object:
        charge = books.charges.get(key)
        return charge and (charge.node, charge.allocation)


class Nodes(Kind):
    plural = "nodes"

    def known(self, books: Snapshot) -> Iterable[str]:
        return books.nodes

    def see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        ledger.see_node(read_node(body, self.defaults.vendors), pods.version(body), listed)

    def lose(self, ledger: Ledger, key: str) -> None:
        ledger.lose_node(key)

    def entry(self, books: Snapshot, key: str) -> object:
        node = books.nodes[key].node if key in books.nodes else absent(key)
        return node.cards, node.problem


class Quotas(Kind):
    plural = "resourcequotas"

    def known(self, books: Snapshot) -> Iterable[str]:
        return {
            f"{q.namespace}/{q.name}" for quotas in books.quotas.values() for q in quotas.values()
        }

    def see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        metadata = body["metadata"]
        ledger.see_quotas(metadata["namespace"], metadata["name"], read_quotas(body, self.defaults))

    def lose(self, ledger: Ledger, key: str) -> None:
        namespace, name = key.split("/")
        ledger.see_quotas(namespace, name, ())

    def entry(self, books: Snapshot, key: str) -> object:
        namespace, name = key.split("/")
        return {
            each for each in books.quotas.get(namespace, Map()).values() if each.name == name
        } or None


class LimitRanges(Kind):
    plural = "limitranges"

    def known(self, books: Snapshot) -> Iterable[str]:
        return [f"{space}/{name}" for space, each in books.limit_ranges.items() for name in each]

    def see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        namespace, name = self.key(body).split("/")
        ledger.see_limit_range(namespace, name, read_limit_range(body, self.defaults.vendors))

    def lose(self, ledger: Ledger, key: str) -> None:
        namespace, name = key.split("/")
        ledger.see_limit_range(namespace, name, None)

    def entry(self, books: Snapshot, key: str) -> object:
        namespace, name = key.split("/")
        return books.limit_ranges.get(namespace, Map()).get(name)


class Budgets(Kind):
    group, plural = "policy", "poddisruptionbudgets"

    def known(self, books: Snapshot) -> Iterable[str]:
        return [f"{space}/{name}" for space, budgets in books.budgets.items() for name in budgets]

    def see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        ledger.see_budget(read_budget(body))

    def lose(self, ledger: Ledger, key: str) -> None:
        ledger.lose_budget(*key.split("/"))

    def entry(self, books: Snapshot, key: str) -> object:
        namespace, name = key.split("/")
        return books.budgets.get(namespace, Map()).get(name)


class Namespaces(Kind):
    """Queues, and rules between pods, can select namespaces by their labels."""

    plural = "namespaces"

    def known(self, books: Snapshot) -> Iterable[str]:
        return books.namespaces

    def see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        ledger.see_namespace(self.key(body), read_labels(body["metadata"]))
        ledger.see_consent(self.key(body), read_consent(body["metadata"].get("annotations") or {}))

    def lose(self, ledger: Ledger, key: str) -> None:
        ledger.see_namespace(key, None)
        ledger.see_consent(key, SILENT)

    def entry(self, books: Snapshot, key: str) -> object:
        return books.namespaces.get(key), books.consents.get(key)


class Custom(Kind):
    optional = custom = True

    async def discover(self, api: Api) -> str | None:
        # It is watched even without its definition, so a missing right has to fail here too.
        await api.find(self.path(self.versions[0]))
        # Kopf starts from the list of groups, which can lag behind.
        listed = any(each["name"] == self.group for each in (await api.get("/apis"))["groups"])
        return await super().discover(api) if listed else None


class Queues(Custom):
    group, plural, versions = queues.GROUP, queues.PLURAL, (queues.VERSION,)

    def __init__(self, defaults: Defaults, stored: dict[str, queues.Stored]) -> None:
        super().__init__(defaults)
        self._stored = stored

    def known(self, books: Snapshot) -> Iterable[str]:
        return books.tree.queues

    def see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        ledger.see_queue(queues.read_queue(body, self.defaults.vendors))
        self._stored[self.key(body)] = queues.read_stored(body)

    def lose(self, ledger: Ledger, key: str) -> None:
        ledger.lose_queue(key)
        self._stored.pop(key, None)

    def entry(self, books: Snapshot, key: str) -> object:
        return books.tree.queues.get(key)


class Reports(Custom):
    """A report counts from when we hear of it, so the nodes' clocks play no part."""

    group, plural, versions = reports.GROUP, reports.PLURAL, (reports.VERSION,)

    def __init__(self, defaults: Defaults, clock: Callable[[], float] = time.time) -> None:
        super().__init__(defaults)
        self._clock = clock
        self._seen: dict[str, tuple[str, int]] = {}

    def known(self, books: Snapshot) -> Iterable[str]:
        return self._seen

    def see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        node, now = self.key(body), self._clock()
        # Neither another list nor a new label is a sign of life from the agent.
        content = body["metadata"]["uid"], body["metadata"]["generation"]
        if self._seen.get(node) != content:
            report = reports.read_report(
                body, min(now, reports.written_at(body)) if listed else now
            )
            ledger.see_report(node, report if now < report.until else None)
            self._seen[node] = content

    def lose(self, ledger: Ledger, key: str) -> None:
        ledger.see_report(key, None)
        self._seen.pop(key, None)

    def entry(self, books: Snapshot, key: str) -> object:
        return books.idlers.get(key)


class Slices(Kind):
    """A node whose GPUs are also published through DRA takes no shares."""

    group, plural, versions, optional = "resource.k8s.io", "resourceslices", SLICE_VERSIONS, True
    field_selector = f"spec.driver={NVIDIA.dra_driver}"

    def known(self, books: Snapshot) -> Iterable[str]:
        return books.slices

    def see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        ledger.see_slice(self.key(body), read_slice(body))

    def lose(self, ledger: Ledger, key: str) -> None:
        ledger.see_slice(key, None)

    def entry(self, books: Snapshot, key: str) -> object:
        return books.slices.get(key)
