"""What applying an object does to one of its name that exists."""

import json
from contextlib import suppress
from typing import Any

from hami_operator.console.fit.objects import section, without_nulls
from hami_operator.formats import FormatError, Json
from hami_operator.formats.quantities import quantity

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_OWN_METADATA = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")


def as_new(body: Json, namespace: str) -> Json:
    """Without what an export from a cluster has besides."""
    metadata = {k: v for k, v in section(body, "metadata").items() if k not in _OWN_METADATA}
    fields = {key: value for key, value in body.items() if key != "status"}
    return fields | {"metadata": metadata | {"namespace": namespace}}


def patch(body: Json, existing: Json) -> tuple[Json, str]:
    """The change, and its media type. As for kubectl, what was last written and is gone goes."""
    change = _with_removals(without_nulls(body), _last_written(existing))
    if body["kind"] == "Pod":  # Webhooks have added to its lists, and those cannot change.
        return change, "application/strategic-merge-patch+json"
    for key in ("strategy", "updateStrategy"):
        if (strategy := section(change, "spec", key)).get("type") in ("Recreate", "OnDelete"):
            strategy.setdefault("rollingUpdate", None)
    return change, "application/merge-patch+json"


def _last_written(existing: Json) -> Json:
    """Only its keys matter. Helm and server-side apply leave them in the managed fields."""
    metadata = existing["metadata"]
    with suppress(KeyError, ValueError, TypeError):
        return {"spec": json.loads(metadata["annotations"][_LAST_APPLIED])["spec"]}
    for entry in metadata.get("managedFields") or ():
        if entry["manager"] in ("helm", "kubectl", "kubectl-create") and "subresource" not in entry:
            return {"spec": _keys(entry["fieldsV1"]).get("spec")}
    return {}


def _keys(fields: Json) -> Json:
    return {key[2:]: _keys(each) for key, each in fields.items() if key.startswith("f:")}


def _with_removals(new: Any, old: Any) -> Any:
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    # A mapping that has gone may hold others' keys too, such as the time of a rollout restart.
    gone = {
        key: dict.fromkeys(each) if key in ("annotations", "labels") and each else None
        for key, each in old.items()
        if key != "metadata"
    }
    if "metadata" in old:
        new = {"metadata": {}} | new
    return gone | {key: _with_removals(each, old.get(key)) for key, each in new.items()}


def is_within(new: Any, old: Any) -> bool:
    """Whether the old says all that the new does. The API server adds defaults, and writes 6k."""
    if isinstance(new, dict) and isinstance(old, dict):
        return all(is_within(each, old.get(key, type(each)())) for key, each in new.items())
    if isinstance(new, list) and isinstance(old, list):
        return len(new) == len(old) and all(map(is_within, new, old))
    with suppress(FormatError):
        return quantity(str(new)) == quantity(str(old))
    return bool(new == old)
