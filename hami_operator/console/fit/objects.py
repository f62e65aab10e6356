"""The objects in a manifest."""

from collections.abc import Iterator
from typing import Any

from hami_operator.documents import read_documents
from hami_operator.formats import FormatError, Json, shown

KINDS = (
    *("Pod", "Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet"),
    *("Job", "CronJob"),
)
"""Kubernetes' own kinds that stand for pods."""

_MEANT = {kind.lower() + plural: kind for kind in KINDS for plural in ("", "s")}


def read_objects(content: bytes, source: str) -> list[Json]:
    """With Lists opened."""
    try:
        return list(_opened(read_documents(content, source), {}))
    except RecursionError:
        raise FormatError(f"{source} is nested too deeply") from None


def _opened(documents: list[Any], inherited: Json) -> Iterator[Json]:
    for document in filter(None, documents):
        if isinstance(document, list):
            yield from _opened(document, {})
            continue
        body = inherited | document if isinstance(document, dict) else {}
        if not (kind := str(body.get("kind") or "")):
            raise FormatError(f"{shown(document)} is not a Kubernetes object: it has no kind")
        items = body.get("items") or []
        if kind.endswith("List") and "items" in body and isinstance(items, list):
            version = {"apiVersion": body.get("apiVersion")} if kind != "List" else {}
            yield from _opened(items, version | {"kind": kind.removesuffix("List")})
        elif kind not in KINDS and (meant := _MEANT.get(kind.strip(" .").lower())):
            raise FormatError(f"the kind {shown(kind)} is unknown; write {meant}")
        else:
            yield body | {"kind": kind}


def title(body: Json) -> str:
    return f"{body['kind']} {name(body)}"


def name(body: Json) -> str:
    metadata = section(body, "metadata")
    return str(metadata.get("name") or metadata.get("generateName") or "unnamed")


def namespace(body: Json) -> str:
    return str(section(body, "metadata").get("namespace") or "")


def group(body: Json) -> str:
    return str(body.get("apiVersion") or "").rpartition("/")[0]


def is_custom(body: Json) -> bool:
    """Volcano has a Job too. The group of a custom resource must have a dot."""
    return "." in group(body) or body["kind"] not in KINDS


def is_pod(body: Json) -> bool:
    return body["kind"] == "Pod" and not is_custom(body)


def section(parent: Json, *keys: str) -> Json:
    for key in keys:
        found = parent.get(key)
        if not isinstance(found, dict | None):
            raise FormatError(f"{key} is {shown(found)}; it must hold `name: value` lines")
        parent = found or {}
    return parent


def without_nulls(value: Any) -> Any:
    """To Kubernetes, a key with no value is as good as absent."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [without_nulls(each) for each in value if each is not None]
    return value
