"""The pods that a manifest would create."""

import json
from collections.abc import Iterator
from datetime import date
from itertools import count
from typing import Any, NamedTuple

import yaml

from hami_operator.formats import FormatError, Json, shown

MOST_BYTES = 2**24
MOST_VALUES = 10**6
"""A few lines of YAML aliases can stand for billions."""

_TEMPLATED = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Job", "CronJob")
KINDS = ("Pod", *_TEMPLATED)
_MEANT = {kind.lower() + plural: kind for kind in KINDS for plural in ("", "s")}


class Workload(NamedTuple):
    kind: str
    name: str
    namespace: str
    """Empty if the manifest names none."""
    replicas: int
    pod: Json


def read_objects(content: bytes, source: str) -> list[Json]:
    """YAML documents or JSON values, with Lists opened and nulls left out as Kubernetes does."""
    if len(content) > MOST_BYTES:
        raise FormatError(f"{source} is larger than {MOST_BYTES // 2**20} MiB")
    try:
        budget = count()
        text = content.decode(json.detect_encoding(content))
        return list(_opened([_plain(each, budget) for each in _documents(text)]))
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.splitlines()[number : number + 1]).strip(" ")
        raise FormatError(f"{source}, line {number + 1}: {error.problem}: {shown(line)}") from None
    except RecursionError:
        raise FormatError(f"{source} is nested too deeply") from None
    except UnicodeError:
        raise FormatError(f"{source} is not UTF-8; save it as that") from None
    except (yaml.YAMLError, ValueError) as error:
        raise FormatError(f"{source}: {' '.join(str(error).split())}") from None


def _documents(text: str) -> list[Any]:
    """`jq` prints JSON values one after another, which is not YAML."""
    values, rest = [], text.strip()
    try:
        while rest:
            value, end = json.JSONDecoder().raw_decode(rest)
            values.append(value)
            rest = rest[end:].lstrip()
    except json.JSONDecodeError:
        return list(yaml.safe_load_all(text))
    return values


def _plain(value: Any, budget: Iterator[int]) -> Any:
    """A copy in which nothing is shared, so that admission changes one container at a time."""
    if next(budget) > MOST_VALUES:
        raise FormatError(f"it holds more than {MOST_VALUES:,} values")
    if isinstance(value, dict):
        return {str(k): _plain(each, budget) for k, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_plain(each, budget) for each in value if each is not None]
    return value.isoformat() if isinstance(value, date) else value


def _opened(documents: list[Any], kind: str = "") -> Iterator[Json]:
    for document in filter(None, documents):
        if isinstance(document, list):
            yield from _opened(document)
        elif not isinstance(document, dict) or not (found := str(document.get("kind", kind))):
            raise FormatError(f"{shown(document)} is not a Kubernetes object: it has no kind")
        elif found.endswith("List") and isinstance(document.get("items", []), list):
            yield from _opened(document.get("items", []), found.removesuffix("List"))
        elif found not in KINDS and (meant := _MEANT.get(found.strip(" .").lower())):
            # Skipping it, as we do other kinds, could turn a "no" into a "yes".
            raise FormatError(f"the kind {shown(found)} is unknown; write {meant}")
        else:
            yield document | {"kind": found}


def title(body: Json) -> str:
    return f"{body['kind']} {name(body)}"


def name(body: Json) -> str:
    metadata = _section(body, "metadata")
    return str(metadata.get("name") or metadata.get("generateName") or "unnamed")


def read_workload(body: Json) -> Workload:
    kind, replicas, pod = body["kind"], 1, body
    try:
        if kind in _TEMPLATED:
            spec = _section(body, "spec")
            spec = _section(_section(spec, "jobTemplate"), "spec") if kind == "CronJob" else spec
            replicas = _count(spec, "parallelism" if kind.endswith("Job") else "replicas", 1)
            replicas = min(replicas, _count(spec, "completions", replicas))
            pod = _section(spec, "template")
        metadata, spec = _section(pod, "metadata"), _section(pod, "spec")
        _check(metadata, spec)
    except FormatError as error:
        raise FormatError(f"{title(body)}: {error}") from None
    kept = {key: metadata[key] for key in ("labels", "annotations") if key in metadata}
    namespace = str(_section(body, "metadata").get("namespace", ""))
    return Workload(kind, name(body), namespace, replicas, {"metadata": kept, "spec": spec})


def _check(metadata: Json, spec: Json) -> None:
    """The mistakes that would make us answer for a pod other than the one that was meant."""
    for parent, key in ((metadata, "annotations"), (metadata, "labels"), (spec, "nodeSelector")):
        for entry, value in _section(parent, key).items():
            if not isinstance(value, str):
                raise FormatError(f"{key}: {entry} is not a string; put its value in quotes")
    members = [spec.get("containers"), spec.get("initContainers", [])]
    if not members[0] or not all(isinstance(each, list) for each in members):
        raise FormatError("the pod's spec has no list of containers; check the indentation")
    for container in (each for listed in members for each in listed or ()):
        if not isinstance(container, dict) or "name" not in container:
            raise FormatError(f"the container {shown(container)} has no name")
        resources = _section(container, "resources")
        strays = (resources.keys() - {"limits", "requests", "claims"}) | (
            container.keys() & {"limits", "requests", "resource"}
        )
        strays |= {key for key in container if "/" in key}
        if strays:
            raise FormatError(
                f"container {container['name']}: {shown(min(strays))} is out of place; "
                "amounts go under resources.limits"
            )


def _section(parent: Json, key: str) -> Json:
    section = parent.get(key, {})
    if not isinstance(section, dict):
        raise FormatError(f"{key} is {shown(section)}; it must hold `name: value` lines")
    return section


def _count(spec: Json, key: str, default: int) -> int:
    value = spec.get(key, default)
    if type(value) not in (int, float) or not 0 <= value < 2**31 or value % 1:
        raise FormatError(f"{key} is {shown(value)}; write a whole number, without quotes")
    return int(value)
