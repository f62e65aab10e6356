"""What can be checked without a dry run."""

from collections.abc import Iterator, Mapping
from typing import Any

from hami_operator.admission.mutation import Admitted, admit, check_quotas
from hami_operator.console.fit import objects
from hami_operator.formats import FormatError, Json, shown
from hami_operator.formats.choices import suggestion
from hami_operator.formats.limits import containers
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.books import Snapshot

_KINDS = "x-kubernetes-group-version-kind"
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "object": ((dict,), "`name: value` lines"),
    "array": ((list,), "a list"),
    "string": ((str,), "text, in quotes"),
    "integer": ((int,), "a whole number"),
    "boolean": ((bool,), "true or false"),
}


def admitted(pod: Json, settings: PublicSettings, books: Snapshot) -> Admitted:
    """By our own admission alone. Raises `FormatError` for a pod that it refuses."""
    result = admit(pod, settings, books)
    check_quotas(result.pod, books, settings)
    return result


def priority(spec: Json, classes: Mapping[str, Json]) -> Json:
    """What the API server's own admission would fill in."""
    if not (name := spec.get("priorityClassName")):
        defaults = (each for each in classes.values() if each.get("globalDefault"))
        chosen = min(defaults, key=lambda each: each.get("value", 0), default={})
    elif not (chosen := classes.get(name, {})):
        advice = suggestion(name, classes) if classes else "create it"
        raise FormatError(f"there is no PriorityClass {shown(name)}; {advice}")
    return {
        "priority": chosen.get("value", 0),
        "priorityClassName": chosen.get("metadata", {}).get("name", ""),
        "preemptionPolicy": chosen.get("preemptionPolicy"),
    }


def requests_alone(template: Json) -> Iterator[str]:
    """The API server refuses these in a template, which no webhook of ours can mend."""
    for container, body in containers(template["spec"]):
        limits = objects.section(body, "resources", "limits")
        for key in objects.section(body, "resources", "requests"):
            if "/" in key and key not in limits:
                yield f"container {container.name}: {key} is in requests alone; move it to limits"


def bad_fields(body: Json, schemas: Json, strict: bool = True) -> Iterator[str]:
    """By the OpenAPI schemas of its group and version. Unless `strict`, unknown ones may pass."""

    def walk(value: Any, schema: Json, path: str) -> Iterator[str]:
        while target := schema.get("allOf", [schema])[0].get("$ref"):
            schema = schemas[target.rpartition("/")[2]]
        types, words = _TYPES.get(schema.get("type", ""), ((type(value),), ""))
        if value is not None and type(value) not in types:
            yield f"{path[1:]} is {shown(value)}, and must be {words}"
        elif isinstance(value, list):
            for at, each in enumerate(value):
                yield from walk(each, schema.get("items", {}), f"{path}[{at}]")
        elif isinstance(value, dict):
            known, rest = schema.get("properties", {}), schema.get("additionalProperties")
            is_closed = strict and known and not schema.get("x-kubernetes-preserve-unknown-fields")
            for key, each in value.items():
                if isinstance(inner := known.get(key, rest), dict):
                    yield from walk(each, inner, f"{path}.{key}")
                elif is_closed:
                    yield f"unknown field {shown(f'{path}.{key}'[1:], 200)}"

    for schema in schemas.values():
        if any(each["kind"] == body["kind"] for each in schema.get(_KINDS, ())):
            yield from walk(body, schema, "")
