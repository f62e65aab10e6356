"""What a manifest brings along for its workloads."""

from collections.abc import Sequence

from hami_operator.console.fit import objects
from hami_operator.console.fit.objects import section
from hami_operator.formats import Json

_CLUSTER_WIDE = ("Namespace", "PriorityClass", "RuntimeClass", "CustomResourceDefinition")


class Manifest:
    def __init__(self, bodies: Sequence[Json], namespace: str) -> None:
        """Of two objects with one name, `kubectl apply` leaves the last."""
        self._namespace = namespace
        self._kinds: dict[tuple[str, str], list[Json]] = {}
        unique = {self._identity(body): body for body in bodies}
        self.bodies = list(unique.values())
        for body in self.bodies:
            self._kinds.setdefault((body["kind"], self.namespace(body)), []).append(body)

    def _identity(self, body: Json) -> object:
        name = section(body, "metadata").get("name")
        return (
            (objects.group(body), objects.title(body), self.namespace(body)) if name else id(body)
        )

    def namespace(self, body: Json) -> str:
        return "" if body["kind"] in _CLUSTER_WIDE else objects.namespace(body) or self._namespace

    def all(self, kind: str, namespace: str = "") -> list[Json]:
        return self._kinds.get((kind, namespace), [])

    def find(self, kind: str, name: object, namespace: str = "") -> Json | None:
        return next((b for b in self.all(kind, namespace) if objects.name(b) == name), None)

    def defines(self, body: Json) -> bool:
        """Whether it has the object's CustomResourceDefinition."""
        specs = (section(each, "spec") for each in self.all("CustomResourceDefinition"))
        defined = ((spec.get("group"), section(spec, "names").get("kind")) for spec in specs)
        return (objects.group(body), body["kind"]) in defined

    def least_replicas(self, body: Json) -> int:
        """A chart leaves the count to its HorizontalPodAutoscaler."""
        for scaler in self.all("HorizontalPodAutoscaler", self.namespace(body)):
            target = section(scaler, "spec", "scaleTargetRef")
            if (target.get("kind"), target.get("name")) == (body["kind"], objects.name(body)):
                least = scaler["spec"].get("minReplicas")
                return least if isinstance(least, int) else 1
        return 0
