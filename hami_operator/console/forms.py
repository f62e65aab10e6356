"""A changed request, written the way that the pod's author wrote the old one."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hami_operator.admission.annotations import targets
from hami_operator.admission.mutation import admit
from hami_operator.console.optional import OPTIONAL
from hami_operator.console.text import size
from hami_operator.formats import FormatError, Json, names
from hami_operator.formats.limits import containers, resources
from hami_operator.formats.managed_fields import written_resources
from hami_operator.formats.pods import read_pod
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.requests import Ask, Request

_ANNOTATIONS = {"cards": names.ASK_COUNT, "memory": names.ASK_MEMORY, "cores": names.ASK_CORES}
"""For each amount of an `Ask`."""


@dataclass(frozen=True)
class Rewrite:
    """What to change in the manifest. None removes a limit."""

    annotations: dict[str, str] = field(default_factory=dict)
    limits: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """By container."""
    requests: list[str] = field(default_factory=list)
    """The containers whose requests may repeat those limits, and must then stay equal to them."""
    profiles: list[str] = field(default_factory=list, metadata=OPTIONAL)
    """Those of the instances that it would then get."""


class Form:
    """How one pod asks. The body may be the manifest's, or the one that admission made of it."""

    def __init__(self, body: Json, settings: PublicSettings) -> None:
        self._body, self._settings = body, settings
        self.annotations = body["metadata"].get("annotations") or {}
        self.step = settings.defaults.memory_factor
        """Memory is granted in multiples of this."""
        self.vendors, vendor = settings.defaults.vendors, settings.defaults.vendor
        self._resources = {"cards": vendor.count, "memory": vendor.memory, "cores": vendor.cores}
        self._percent = vendor.percent

    def rewrite(self, old: Sequence[Ask], new: Sequence[Ask]) -> Rewrite | None:
        """For the default vendor. None if admission would refuse the pod with these amounts."""
        if not self._is_admitted(new):
            return None
        found, annotated = Rewrite(), self._annotated(new)
        for amount, key in _ANNOTATIONS.items():
            resource = self._resources[amount]
            changed = [b for a, b in zip(old, new, strict=True) if self._needs(amount, a, b)]
            by_annotation = any(ask in annotated for ask in changed) and (
                key in self.annotations
                or (
                    len({getattr(ask, amount) for ask in annotated}) == 1
                    and not any(self._has(ask, amount) for ask in annotated)
                )
            )
            for ask in changed:
                if covered := by_annotation and ask in annotated:
                    found.annotations[key] = _annotation(ask, amount)
                limits: dict[str, str | None] = {}
                if not covered or resource in self.written(ask, "limits"):
                    limits[resource] = self._limit(ask, amount)
                if amount == "memory" and self._percent in self.written(ask, "limits"):
                    limits[self._percent] = None
                if limits:
                    found.limits.setdefault(ask.container.name, {}).update(limits)
        return self.with_requests(found, new)

    def with_requests(self, found: Rewrite, asks: Sequence[Ask]) -> Rewrite:
        for ask in asks:
            if self.written(ask, "requests") & set(found.limits.get(ask.container.name, ())):
                found.requests.append(ask.container.name)
        return found

    def request_with(self, asks: Sequence[Ask], rewrite: Rewrite) -> Request | None:
        """What another vendor's pod would ask for. None if admission would refuse it."""
        members = [body for _, body in containers(self._body["spec"])]
        limits = {}
        for ask in asks:
            stored, own = resources(members[ask.container.position]), self.written(ask, "limits")
            kept = {name: stored[name] for name in own & self.vendors.resources & stored.keys()}
            changed = kept | rewrite.limits.get(ask.container.name, {})
            limits[ask.container.position] = {k: v for k, v in changed.items() if v is not None}
        pod = self._admitted(limits, rewrite.annotations)
        return read_pod(pod, self._settings.defaults).request if pod else None

    def _needs(self, amount: str, old: Ask, new: Ask) -> bool:
        """Whether the amount has to be written."""
        if getattr(old, amount) != getattr(new, amount):
            return True
        # A whole card has all the cores by default, and loses them once its memory has a size.
        return (
            amount == "cores"
            and new.memory != old.memory
            and new.cores != self._settings.defaults.cores
            and not self._has(new, amount)
            and not (names.ASK_CORES in self.annotations and self._is_annotated(new))
        )

    def _limit(self, ask: Ask, amount: str) -> str:
        return str(ask.memory // self.step if amount == "memory" else getattr(ask, amount))

    def _has(self, ask: Ask, amount: str) -> bool:
        named = {self._resources[amount], *[self._percent] * (amount == "memory")}
        return bool(named & self.written(ask, "limits"))

    def written(self, ask: Ask, side: str) -> set[str]:
        """By its author, and not by admission."""
        if written := written_resources(self._body["metadata"], side):
            return written.get(ask.container.name, set())
        _, body = list(containers(self._body["spec"]))[ask.container.position]
        return set((body.get("resources") or {}).get(side) or ())

    def _annotated(self, asks: Sequence[Ask]) -> list[Ask]:
        return list(filter(self._is_annotated, asks))

    def _is_annotated(self, ask: Ask) -> bool:
        if self.annotations.keys().isdisjoint(names.ASK_KEYS):
            return False
        spec = self._body["spec"]
        # Admission names the container in an annotation if one was injected before it.
        first = [spec["containers"][0]["name"]]
        return ask.container.name in targets(dict(self.annotations), spec, first)

    def _is_admitted(self, asks: Sequence[Ask]) -> bool:
        """Some things are allowed only to a container that has its cards to itself."""
        limits = {
            ask.container.position: {r: self._limit(ask, a) for a, r in self._resources.items()}
            for ask in asks
        }
        return self._admitted(limits, {}) is not None

    def _admitted(self, limits: Mapping[int, Json], annotations: Json) -> Json | None:
        """With these limits in the containers at those positions."""
        spec = copy.deepcopy(self._body["spec"])
        members = [body for _, body in containers(spec)]
        for position, each in limits.items():
            members[position]["resources"] = {"limits": each}
        kept = {k: v for k, v in self.annotations.items() if k not in names.ASK_KEYS}
        metadata = {
            "annotations": kept | annotations,
            "labels": self._body["metadata"].get("labels"),
        }
        try:
            return admit({"metadata": metadata, "spec": spec}, self._settings).pod
        except FormatError:
            return None


def _annotation(ask: Ask, amount: str) -> str:
    return {"cards": str(ask.cards), "memory": size(ask.memory), "cores": f"{ask.cores}%"}[amount]
