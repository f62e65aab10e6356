"""What a pod's author sent. The API server records that before admission adds anything."""

import orjson

from hami_operator.formats import Json


def written_resources(metadata: Json, *sides: str) -> dict[str, set[str]]:
    """The author's containers, each with the names under its `limits`, `requests` or both."""
    found: dict[str, set[str]] = {}
    for entry in metadata.get("managedFields") or ():
        spec = (entry.get("fieldsV1") or {}).get("f:spec", {})
        for kind in ("f:initContainers", "f:containers"):
            for key, fields in spec.get(kind, {}).items():
                if key.startswith("k:"):
                    given = fields.get("f:resources", {})
                    names = found.setdefault(orjson.loads(key[2:]).get("name", ""), set())
                    for side in sides:
                        names.update(each.removeprefix("f:") for each in given.get(f"f:{side}", ()))
    return found
