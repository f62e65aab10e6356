"""The pods that an object would create. A pod template is known by its shape, in any kind."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hami_operator.console.fit import objects, unread
from hami_operator.console.fit.counts import Count, Step, read_count
from hami_operator.console.fit.objects import section
from hami_operator.formats import FormatError, Json, shown

_Path = tuple[Step, ...]
_PLAIN_KEYS = ("", "spec", "template")


@dataclass(frozen=True)
class Workload:
    """One template's pods."""

    part: str
    """Which template, in a custom resource."""
    count: Count
    pod: Json
    claims: list[Json]
    """The templates of the claims that its controller makes."""


class Contents(NamedTuple):
    workloads: list[Workload]
    unread: list[str]
    """Fields that seem to ask for cards, and that belong to no pod that we could read."""
    mistake: str = ""
    """Something written for its pods that they would never see."""


def read_contents(original: Json) -> Contents:
    if unread.only_describes(original):
        return Contents([], [])
    try:
        body = objects.without_nulls(original)
        if objects.is_custom(body):
            return _custom(body)
        steps = _built_in(body)
        # Logging and monitoring are on every node, and take no cards.
        idle = body["kind"] == "DaemonSet" and not _speaks_of_cards(steps)
        return Contents([], []) if idle else _contents([steps], [])
    except FormatError as error:
        raise FormatError(f"{objects.title(original)}: {error}") from None
    except RecursionError:
        raise FormatError(f"{objects.title(original)} is nested too deeply") from None


def _built_in(body: Json) -> _Path:
    keys = {"Pod": (), "CronJob": ("spec", "jobTemplate", "spec", "template")}
    steps = [Step("", body)]
    for key in keys.get(body["kind"], ("spec", "template")):
        steps.append(Step(key, section(steps[-1].body, key)))
    return tuple(steps)


def _speaks_of_cards(steps: _Path) -> bool:
    return any(unread.mentions(steps[-1].body)) or any(
        unread.pod_annotations(step.body) for step in steps
    )


def _custom(body: Json) -> Contents:
    fields = {key: each for key, each in body.items() if key not in ("metadata", "status")}
    found = [path for key in fields for path in _templates((Step("", body),), key, fields[key])]
    # Annotations beside a template are a mistake, and not a second request.
    read = [part for path in found for part in (path[-1].body, *map(_metadata, path)) if part]
    left = list(unread.mentions(fields, frozenset(map(id, read))))
    if not found and "." in objects.group(body).removesuffix(".k8s.io"):
        left += (f"metadata.annotations.{key}" for key in unread.pod_annotations(body))
    return _contents(found, left)


def _contents(found: list[_Path], left: list[str]) -> Contents:
    workloads = list(map(_workload, found))
    present = {key for each in workloads for key in unread.pod_annotations(each.pod)}
    mistakes = (
        f"the annotation {key} is outside the pod template, where it has no effect; move it to "
        f"{'.'.join(step.key for step in steps[1:])}.metadata.annotations"
        for steps in found
        for step in steps[:-1]
        for key in unread.pod_annotations(step.body)
        if key not in present
    )
    return Contents(workloads, left, next(mistakes, ""))


def _metadata(step: Step) -> Json:
    return section(step.body, "metadata")


def _templates(above: _Path, key: str, value: Any) -> Iterator[_Path]:
    if isinstance(value, list):
        for each in value:
            yield from _templates(above, key, each)
    elif isinstance(value, dict):
        path = (*above, Step(key, value))
        # Containers outside a template are often mere patches to a controller's own pod.
        if _is_spec(value.get("spec")) or (_is_spec(value) and _speaks_of_cards(path)):
            yield path
        else:
            for inner, each in value.items():
                yield from _templates(path, inner, each)


def _is_spec(value: Any) -> bool:
    members = isinstance(value, dict) and value.get("containers")
    return isinstance(members, list) and any(isinstance(each, dict) for each in members)


def _workload(steps: _Path) -> Workload:
    body, template = steps[0].body, steps[-1].body
    if not body.get("apiVersion"):
        raise FormatError("it has no apiVersion; add one")
    custom, metadata = objects.is_custom(body), _metadata(steps[-1])
    spec = template if custom and _is_spec(template) else section(template, "spec")
    if body["kind"] == "Notebook":  # Kubeflow copies these to the pod.
        metadata = _metadata(steps[0]) | metadata
    claims = _claims(steps)
    spec = _with_claims(_completed(spec) if custom else spec, claims)
    _check(metadata, spec)
    kept = {key: metadata[key] for key in ("labels", "annotations") if key in metadata}
    pod = {"metadata": kept, "spec": spec}
    count = read_count(steps)
    if not custom:  # The API server knows whether its other fields mean anything.
        count = count._replace(doubt="")
    return Workload(_part(steps) if custom else "", count, pod, claims)


def _part(steps: _Path) -> str:
    """As its author named it, or else by the key that it stands under."""
    for key, body in reversed(steps[1:]):
        if named := body.get("name") or body.get("groupName"):
            return str(named)
        if key not in _PLAIN_KEYS:
            return key
    return ""


def _completed(spec: Json) -> Json:
    """With what controllers commonly fill in, or put their own value in place of."""
    members = [
        {"name": f"container-{at}", "image": "unknown"} | each if isinstance(each, dict) else each
        for at, each in enumerate(spec["containers"])
    ]
    if spec.get("restartPolicy") == "ExitCode":
        spec = spec | {"restartPolicy": "Never"}
    return spec | {"containers": members}


def _claims(steps: _Path) -> list[Json]:
    policies = (each for step in steps for each in _mappings(step.body, "volumeClaimPolicies"))
    return [
        *(each for step in steps for each in _mappings(step.body, "volumeClaimTemplates")),
        *(each for policy in policies for each in _mappings(policy, "templates")),
    ]


def _with_claims(spec: Json, claims: list[Json]) -> Json:
    """A controller adds a volume for each claim that it makes, and the containers mount those."""
    if not (made := list(map(objects.name, claims))):
        return spec
    own = [each for each in _mappings(spec, "volumes") if each.get("name") not in made]
    added = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in made]
    return spec | {"volumes": own + added}


def _mappings(parent: Json, key: str) -> list[Json]:
    listed = parent.get(key)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _check(metadata: Json, spec: Json) -> None:
    """The mistakes that would make us answer for a pod other than the one that was meant."""
    for parent, key in ((metadata, "annotations"), (metadata, "labels"), (spec, "nodeSelector")):
        for entry, value in section(parent, key).items():
            if not isinstance(value, str):
                raise FormatError(f"{key}: {entry} is not a string; put its value in quotes")
    members = [spec.get("containers"), spec.get("initContainers", [])]
    if not members[0] or not all(isinstance(each, list) for each in members):
        raise FormatError("the pod's spec has no list of containers; check the indentation")
    for container in (each for listed in members for each in listed or ()):
        if not isinstance(container, dict) or "name" not in container:
            raise FormatError(f"the container {shown(container)} has no name")
        resources = section(container, "resources")
        strays = (resources.keys() - {"limits", "requests", "claims"}) | (
            container.keys() & {"limits", "requests", "resource"}
        )
        strays |= {key for key in container if "/" in key}
        if strays:
            raise FormatError(
                f"container {container['name']}: {shown(min(strays))} is out of place; "
                "amounts go under resources.limits"
            )
