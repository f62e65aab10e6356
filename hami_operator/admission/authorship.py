"""Who put a thing into a new pod: its author, a LimitRange or another webhook.

The API server fills in `managedFields` before admission, so they list just what the author sent.
Its LimitRanger names what it has filled in, in an annotation:

    LimitRanger plugin set: cpu, nvidia.com/gpu limit for container a; cpu request for container a
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from hami_operator.formats import Json
from hami_operator.formats.limits import containers, resources
from hami_operator.formats.managed_fields import written_resources
from hami_operator.formats.quantities import quantity
from hami_operator.vendors.nvidia import NVIDIA

_RANGER, _PREAMBLE = "kubernetes.io/limit-ranger", "LimitRanger plugin set: "
_ENTRY = re.compile(r"(.*) ((limit|request) for (?:init )?container (\S+))")


class Given(NamedTuple):
    """One container's GPU resources."""

    asked: Json
    defaults: Json
    """They are for a container that wants a GPU, and do not make it want one."""


class Authorship:
    def __init__(self, pod: Json, ranges: Collection[Mapping[str, str]]) -> None:
        """`ranges` has the defaults of each LimitRange in the namespace."""
        self._pod, self._ranges = pod, ranges
        self._written = written_resources(pod["metadata"], "limits")
        self._filled = {
            (found[4], resource)
            for found in self._entries()
            if found[3] == "limit"
            for resource in found[1].split(", ")
        }

    def _entries(self) -> Iterator[re.Match[str]]:
        text = (self._pod["metadata"].get("annotations") or {}).get(_RANGER, "")
        return filter(None, map(_ENTRY.fullmatch, text.removeprefix(_PREAMBLE).split("; ")))

    def own_containers(self) -> list[str]:
        """The app containers, less those that a webhook has injected."""
        names = [body["name"] for body in self._pod["spec"]["containers"]]
        return [name for name in names if name in self._written] or names

    def given(self, container: Json) -> Given:
        asked, defaults, name = {}, {}, container["name"]
        for resource, text in resources(container).items():
            if resource not in NVIDIA.resources:
                continue
            known = [each[resource] for each in self._ranges if resource in each]
            filled = (name, resource) in self._filled
            if resource in self._written.get(name, ()):
                asked[resource] = text
            elif not quantity(text) and (filled or self._written):
                # We zero the defaults of a container that wants no GPU. A later webhook may ask.
                restored = known and filled and resource != NVIDIA.count
                defaults[resource] = known[0] if restored else text
            elif filled and (not known or quantity(text) in map(quantity, known)):
                defaults[resource] = text
            else:
                asked[resource] = text
        return Given(asked, defaults)

    def disown_counts(self) -> None:
        """A count that we have zeroed is no longer the LimitRange's. One set later is a request."""
        zeroed = {
            container.name
            for container, body in containers(self._pod["spec"])
            if not quantity(resources(body).get(NVIDIA.count, 1))
        }
        if not any((name, NVIDIA.count) in self._filled for name in zeroed):
            return
        entries = []
        for found in self._entries():
            kept = [r for r in found[1].split(", ") if r != NVIDIA.count or found[4] not in zeroed]
            entries += [f"{', '.join(kept)} {found[2]}"] * bool(kept)
        annotations = self._pod["metadata"]["annotations"]
        annotations[_RANGER] = _PREAMBLE + "; ".join(entries)
        if not entries:
            del annotations[_RANGER]
