"""Random small clusters, and pods to offer them, with all that kube-scheduler filters nodes by.

Amounts are small multiples of an odd unit, and a node has such a multiple give or take the least
that can be counted. So pods often fit exactly, or miss by one byte or one thousandth of a CPU.
"""

import random
from decimal import Decimal
from itertools import product

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOST, DISK, PAGES = "kubernetes.io/hostname", "ephemeral-storage", "hugepages-2Mi"
FABRIC, CORDON = "example.com/fabric", "node.kubernetes.io/unschedulable"
NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a"}, "blue": {"team": "b"}}
NODES = [f"n{number}" for number in range(8)]
UNITS = {
    "cpu": Decimal("0.333"),
    "memory": Decimal("107374182.4"),  # 0.1Gi, which is no whole number of bytes.
    DISK: Decimal(1_000_003),
    PAGES: Decimal(2**21),
    FABRIC: Decimal(1),
}
RUNTIME_CLASS = {
    "metadata": {"name": "heavy"},
    "handler": "heavy",
    "overhead": {"podFixed": {"cpu": "333m", "memory": "0.1Gi"}},
}
_SUFFIXES = {"": 1, "m": Decimal("0.001"), "k": 1000, "e3": 1000, "Ki": 2**10, "Mi": 2**20}
_NODE_LABELS = {"zone": ["a", "b", "c"], "rack": ["1", "2", ""], "size": ["2", "08", "10", "big"]}
_POD_LABELS = {"app": ["web", "db", "job"], "run": ["1", "2"]}
_EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]


class Dice(random.Random):
    def __init__(self, seed, minor):
        super().__init__(seed)
        self.minor = minor

    def chance(self, share):
        return self.random() < share

    def some(self, make, least=1, most=2):
        return [make() for _ in range(self.randint(least, most))]

    def maybe(self, share, **fields):
        """Each of the fields, with that chance."""
        return {key: value for key, value in fields.items() if self.chance(share)}

    def labels(self, values):
        return self.maybe(0.85, **{key: self.choice(each) for key, each in values.items()})

    def spelt(self, amount):
        suffix, factor = self.choice(list(_SUFFIXES.items()))
        return f"{amount / factor:f}{suffix}"

    def amounts(self, names, least=0, most=3):
        return {name: self.spelt(UNITS[name] * self.randint(least, most)) for name in names}

    def node(self, name):
        allocatable = {"pods": str(self.choice([3, 110, 110, 110, 110]))}
        for resource, unit in UNITS.items():
            step = Decimal("0.001" if resource == "cpu" else 1)
            amount = (unit * self.randint(4, 14)).quantize(step) + step * self.randint(-1, 1)
            if resource in ("cpu", "memory") or self.chance(0.8):
                allocatable[resource] = self.spelt(amount)
        taints = [
            {"key": key, "effect": self.choice(_EFFECTS), **self.maybe(0.6, value="x")}
            for key in ("gpu", "spot")
            if self.chance(0.15)
        ]
        labels = {HOST: name, **self.labels(_NODE_LABELS)}
        if cordoned := self.chance(0.08):
            # The node controller, which does not run here, adds this. Spreading goes by it alone.
            taints.append({"key": CORDON, "effect": "NoSchedule"})
        return {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": taints, "unschedulable": cordoned},
            "status": {"allocatable": allocatable, "capacity": allocatable},
        }

    def resident(self, name):
        shares = {self.sized: 0.5, self.with_ports: 0.3, self.apart: 0.1}
        pod = self._pod(name, [add for add, share in shares.items() if self.chance(share)])
        pod["spec"]["nodeName"] = self.choice(NODES)
        return pod

    def newcomer(self, name, scheduler):
        """With few demands, so that one seldom hides what another decides."""
        kinds = [self.sized, self.with_ports, self.selective, self.apart, self.near, self.spread]
        demands = self.choices(kinds, weights=[4, 1, 2, 2, 3, 4], k=self.randint(1, 2))
        pod = self._pod(name, dict.fromkeys(demands))
        tolerations = self.some(self._toleration, 0, 3)
        pod["spec"] |= {"schedulerName": scheduler, "tolerations": tolerations}
        return pod

    def gauges(self, scheduler):
        """Pods that ask for rising amounts of one resource, to find each node's exact edge."""
        for resource, size in product(("cpu", "memory", DISK), range(4, 10)):
            pod = self._pod(f"{resource}-{size}", ())
            requests = self.amounts([resource], size, size)
            pod["spec"]["containers"][0]["resources"] = {"requests": requests}
            pod["spec"] |= {"schedulerName": scheduler, "tolerations": [{"operator": "Exists"}]}
            yield pod

    def taint_gauges(self, scheduler):
        """By chance alone, the pods on tainted nodes seldom tip a spread."""
        for key, skew in product(("zone", "rack"), (1, 2, 3)):
            pod = self._pod(f"{key}-{skew}", ())
            pod["metadata"]["namespace"] = "red"
            spread = {
                "topologyKey": key,
                "labelSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
                "maxSkew": skew,
                "whenUnsatisfiable": "DoNotSchedule",
                "nodeTaintsPolicy": "Honor",
            }
            pod["spec"] |= {"schedulerName": scheduler, "topologySpreadConstraints": [spread]}
            yield pod

    def _pod(self, name, demands):
        spec = {"containers": [{"name": "main", "image": "app"}], "affinity": {}}
        for add in demands:
            add(spec)
        namespace = self.choice(["red", "red", "red", *NAMESPACES])
        metadata = {"name": name, "namespace": namespace, "labels": self.labels(_POD_LABELS)}
        return {"metadata": metadata, "spec": spec}

    def _toleration(self):
        key = self.choice(["gpu", "spot", CORDON, ""])
        exact = {"value": self.choice(["x", "y", ""])} if key and self.chance(0.5) else None
        effect = self.maybe(0.5, effect=self.choice(_EFFECTS))
        return {"key": key, **(exact or {"operator": "Exists"}), **effect}

    def _container(self, spec, kind):
        members = spec.setdefault("containers" if kind == "app" else "initContainers", [])
        members.append({"name": f"{kind}-{len(members)}", "image": "app"})
        if kind == "sidecar":
            members[-1]["restartPolicy"] = "Always"
        return members[-1]

    def sized(self, spec):
        names = self.sample(list(UNITS), self.randint(1, 2)) if self.chance(0.5) else []
        if not names or PAGES in names:  # Huge pages are refused without one of these.
            names.append(self.choice(["cpu", "memory"]))
        kinds = self.some(lambda: self.choice(["app", "init", "sidecar"]), 0, 3)
        for container in (spec["containers"][0], *(self._container(spec, kind) for kind in kinds)):
            side = "limits" if {PAGES, FABRIC} & {*names} or self.chance(0.2) else "requests"
            container["resources"] = {side: self.amounts(names)}
        if self.chance(0.2):
            spec["runtimeClassName"] = "heavy"
        if len(kinds) < 2 and self.chance(0.3):
            whole = self.amounts([self.choice(["cpu", "memory"])], 6, 8)
            spec["resources"] = {self.choice(["requests", "requests", "limits"]): whole}

    def resize(self, pod):
        """The status of a pod whose containers do not have what its spec asks for now."""

        def state(container):
            asked = container["resources"].get("requests", {})
            resizable = [name for name in ("cpu", "memory") if name in asked]
            if container["name"].startswith("init"):
                resizable = []
            had = asked | self.amounts(resizable, 0, 4)
            given = had if reason else asked
            sizes = {"resources": {"requests": had}, "allocatedResources": given}
            return {"name": container["name"], **sizes}

        reason = self.choice(["", "Deferred", "Infeasible", "Infeasible"])
        kind = "PodResizePending" if reason else "PodResizeInProgress"
        return {
            "conditions": [{"type": kind, "status": "True", "reason": reason}],
            "containerStatuses": [*map(state, pod["spec"]["containers"])],
            "initContainerStatuses": [*map(state, pod["spec"].get("initContainers", ()))],
        }

    def with_ports(self, spec):
        # Before 1.34 kube-scheduler overlooks a sidecar's ports. We count them on every version.
        kinds = ["app", "app", "init", "sidecar" if self.minor >= 34 else "app"]
        spec |= self.maybe(0.15, hostNetwork=True)
        for number in self.sample([80, 81], self.randint(1, 2)):
            port = {"containerPort": number, **self.maybe(0.85, hostPort=number)}
            port |= self.maybe(0.3, protocol=self.choice(["UDP", "SCTP"]))
            port |= self.maybe(0.7, hostIP=self.choice(["0.0.0.0", "192.0.2.1", "192.0.2.2", "::"]))
            self._container(spec, self.choice(kinds))["ports"] = [port]

    def _expression(self, labels):
        key = self.choice(list(labels))
        operator = self.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
        values = self.sample(labels[key], self.randint(1, 2)) if "In" in operator else []
        return {"key": key, "operator": operator, "values": values}

    def selective(self, spec):
        def term():
            bound = {"key": "size", "operator": self.choice(["Gt", "Lt"]), "values": ["8"]}
            name = {"key": "metadata.name", "operator": self.choice(["In", "NotIn"])}
            expressions = self.some(lambda: self._expression(_NODE_LABELS), 0, 1)
            return {
                "matchExpressions": expressions + [bound] * self.chance(0.35),
                **self.maybe(0.3, matchFields=[name | {"values": [self.choice(NODES)]}]),
            }

        if self.chance(0.3):
            key = self.choice(list(_NODE_LABELS))
            spec["nodeSelector"] = {key: self.choice(_NODE_LABELS[key])}
        if self.chance(0.85):
            spec["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": self.some(term)}}

    def _peers(self, key):
        rule = {"topologyKey": key}
        exact = {"matchLabels": {"app": self.choice(_POD_LABELS["app"])}}
        loose = {"matchExpressions": [self._expression({"app": _POD_LABELS["app"]})]}
        selector = self.choice([None, {}, exact, exact, exact, loose, loose, loose])
        if selector is not None:
            rule |= {"labelSelector": selector, **self.maybe(0.3, matchLabelKeys=["run"])}
        return rule

    def _term(self):
        term = self._peers(self.choice([HOST, "zone", "rack"]))
        if "matchLabelKeys" in term and self.chance(0.3):
            term["mismatchLabelKeys"] = term.pop("matchLabelKeys")
        teams = self.choice([{}, *({"matchLabels": {"team": team}} for team in "abc")])
        listed = self.sample(list(NAMESPACES), self.randint(1, 2))
        return term | self.maybe(0.25, namespaces=listed, namespaceSelector=teams)

    def apart(self, spec):
        spec["affinity"]["podAntiAffinity"] = {REQUIRED: self.some(self._term)}

    def near(self, spec):
        spec["affinity"]["podAffinity"] = {REQUIRED: self.some(self._term)}

    def spread(self, spec):
        def constraint(key):
            rule = self._peers(key) | {"maxSkew": self.choice([1, 1, 1, 2])}
            if self.chance(0.1):
                return rule | {"whenUnsatisfiable": "ScheduleAnyway"}
            options = self.maybe(
                0.5,
                minDomains=self.randint(2, 5),
                nodeAffinityPolicy=self.choice(["Honor", "Ignore", "Ignore"]),
                nodeTaintsPolicy=self.choice(["Honor", "Honor", "Ignore"]),
            )
            return rule | options | {"whenUnsatisfiable": "DoNotSchedule"}

        keys = self.sample([HOST, "zone", "rack"], self.choice([1, 1, 2]))
        spreads = spec["topologySpreadConstraints"] = [*map(constraint, keys)]
        if any("nodeAffinityPolicy" in each for each in spreads):
            spec["nodeSelector"] = {"zone": self.choice(_NODE_LABELS["zone"])}
        elif self.chance(0.4):
            self.selective(spec)
