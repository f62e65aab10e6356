"""A GpuQueue object. Its schema in the manifests has refused what cannot be read."""

from hami_operator.formats import Json
from hami_operator.formats.choices import read_model
from hami_operator.formats.selectors import read_selector
from hami_operator.model.parts import CARD
from hami_operator.model.queues import Entry, Queue

GROUP, VERSION, PLURAL = "hami.io", "v1alpha1", "gpuqueues"


def read_queue(body: Json) -> Queue:
    metadata, spec = body["metadata"], body.get("spec") or {}
    return Queue(
        metadata["name"],
        tuple(spec.get("namespaces") or ()),
        read_selector(spec.get("namespaceSelector")),
        spec.get("parent") or "",
        spec.get("weight", 1),
        tuple(map(_entry, spec.get("cards") or ())),
        metadata.get("creationTimestamp") or "",
    )


def _entry(body: Json) -> Entry:
    limit = body.get("limit")
    return Entry(
        read_model(body.get("model") or ""),
        round(body.get("guaranteed", 0) * CARD),
        None if limit is None else round(limit * CARD),
    )
