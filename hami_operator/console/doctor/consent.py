"""`hami.io/idle-after` and `hami.io/movable`, where they have less effect than is written."""

from collections.abc import Iterable, Iterator

from hami_operator.admission.consent import never_moved
from hami_operator.admission.spelling import meant
from hami_operator.console import client as api
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import Installation
from hami_operator.console.text import some
from hami_operator.formats import Json, names, shown
from hami_operator.formats.consent import read_consent
from hami_operator.model.pods import Pod

_KEYS = (names.IDLE_AFTER, names.MOVABLE)


def of_namespaces(site: Installation) -> Verdicts:
    """Says nothing if all is well."""
    for metadata in (body["metadata"] for body in site.client.items(api.NAMESPACES)):
        for mistake in _mistakes(metadata):
            what, _, fix = mistake.partition("; ")
            yield Verdict("warning", f"namespace {metadata['name']}: {what}", fix)


def _mistakes(metadata: Json) -> Iterator[str]:
    annotations = metadata.get("annotations") or {}
    if mistake := read_consent(annotations).mistake:
        yield mistake
    for key in annotations:
        if key not in _KEYS and (near := meant(key)) in _KEYS:
            yield f"the annotation {shown(key)} is unknown; write {near}"
    for key in metadata.get("labels") or ():
        if key in _KEYS:
            yield f"{key} does nothing as a label; write it as an annotation"


def of_pods(pods: Iterable[Pod]) -> Verdicts:
    """A controller's pods are admitted with nobody there to read a warning."""
    found: dict[str, list[str]] = {}
    for pod in pods:
        stuck = never_moved(pod.remade, bool(pod.group)) if pod.consent.movable else ""
        if pod.request.asks and (mistake := pod.consent.mistake or stuck):
            found.setdefault(mistake, []).append(pod.key)
    for mistake, keys in sorted(found.items()):
        what, _, fix = mistake.partition("; ")
        yield Verdict("warning", f"{some(sorted(keys))}: {what}", fix)
