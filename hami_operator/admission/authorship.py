"""Who put a thing into a new pod: its author, a LimitRange or another webhook.

The API server fills in `managedFields` before admission, so they list just what the author sent.
Its LimitRanger names what the last LimitRange has filled in, in an annotation:

    LimitRanger plugin set: cpu, nvidia.com/gpu limit for container a; cpu request for container a
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from hami_operator.formats import Json, names
from hami_operator.formats.choices import comma_list
from hami_operator.formats.limits import resources
from hami_operator.formats.managed_fields import written_resources
from hami_operator.formats.quantities import quantity
from hami_operator.model.quotas import LimitRange
from hami_operator.vendors import Vendor

_RANGER, _PREAMBLE = "kubernetes.io/limit-ranger", "LimitRanger plugin set: "
_ENTRY = re.compile(r"(.*) (?:limit|request) for (?:init )?container (\S+)")


class Given(NamedTuple):
    """One container's GPU resources."""

    asked: Json
    defaults: Json
    """They are for a container that wants a GPU, and do not make it want one."""
    ceilings: Collection[str] = ()
    """The defaults that are a LimitRange's `max`. Kubernetes fills that in for want of one."""


class Authorship:
    def __init__(self, pod: Json, ranges: Collection[LimitRange], vendor: Vendor) -> None:
        self._pod, self._ranges, self.vendor = pod, ranges, vendor
        self._written = written_resources(pod["metadata"], "limits", "requests")
        annotations = pod["metadata"].get("annotations") or {}
        entries = annotations.get(_RANGER, "").removeprefix(_PREAMBLE).split("; ")
        self._named = {
            (found[2], resource)
            for found in filter(None, map(_ENTRY.fullmatch, entries))
            for resource in found[1].split(", ")
        }
        self._zeroed = set(comma_list(annotations.get(names.ZEROED, "")))
        self._defaults = {
            resource: [each.defaults[resource] for each in ranges if resource in each.defaults]
            for resource in vendor.resources
        }

    def own_containers(self) -> list[str]:
        """The app containers, less those that a webhook has injected."""
        present = [body["name"] for body in self._pod["spec"]["containers"]]
        return [name for name in present if name in self._written] or present

    def given(self, container: Json) -> Given:
        asked, defaults, name = {}, {}, container["name"]
        for resource, text in resources(container).items():
            if resource not in self.vendor.resources:
                continue
            known, filled = self._defaults[resource], self._may_be_filled(name, resource)
            if resource in self._written.get(name, ()):
                asked[resource] = text
            elif not quantity(text) and (filled or self._written):
                # We zero the defaults of a container that wants no GPU. A later webhook may ask.
                restored = known and filled and resource != self.vendor.count
                defaults[resource] = known[0] if restored else text
            elif filled and (not known or quantity(text) in map(quantity, known)):
                defaults[resource] = text
            else:
                asked[resource] = text
        most = {pair for each in self._ranges for pair in each.ceilings.items()}
        return Given(asked, defaults, {resource for resource, _ in most & defaults.items()})

    def _may_be_filled(self, container: str, resource: str) -> bool:
        if resource == self.vendor.count and self.vendor.is_default and container in self._zeroed:
            return False
        # Of several LimitRanges, each overwrites what the one before has said.
        unsaid = len(self._ranges) > 1 and self._written and self._defaults[resource]
        return bool(unsaid) or (container, resource) in self._named

    def note_zeroed(self, container: str) -> None:
        """Its count is no longer a LimitRange's, so one that is set later is a request."""
        self._zeroed.add(container)
        annotations = self._pod["metadata"].setdefault("annotations", {})
        annotations[names.ZEROED] = ",".join(sorted(self._zeroed))

    def align_requests(self, container: Json) -> None:
        """A webhook that writes only a limit leaves the request at its default. They must agree."""
        section = container.get("resources") or {}
        limits, requests = section.get("limits") or {}, section.get("requests") or {}
        for resource in set(self.vendor.resources) - self._written.get(container["name"], set()):
            is_set = self._written and resource in requests and quantity(limits.get(resource, 0))
            defaults = (0, *map(quantity, self._defaults[resource]))
            if is_set and quantity(requests[resource]) in defaults:
                requests[resource] = limits[resource]
