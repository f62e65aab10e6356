"""Signs that an object asks for cards somewhere other than in a pod template."""

import re
from collections.abc import Iterator
from typing import Any

from hami_operator.console.fit import objects
from hami_operator.formats import Json, names
from hami_operator.vendors import DEFAULT, SHIPPED

_POD_ANNOTATIONS = (
    *(names.ASK_COUNT, names.GROUP_MINIMUM, names.NODE_POLICY, names.WEIGHTS, DEFAULT.count),
    *(key.lower() for vendor in SHIPPED for key in vendor.choice_keys),
)
"""The starts of those that mean something on a pod alone."""

_RESOURCE = re.compile(r"(nvidia.com|amd.com|hami.io|volcano.sh)/(v?gpu(?!\.\w)|mig-)", re.I)
"""With a dot after it, as in nvidia.com/gpu.product, it is a node's label."""
_FIELD = re.compile(
    r"((num|request)[-_]?)?gpus?([-_]?(count|limit|mem(ory)?|cores|per[-_]?\w+))?|runtimeRef", re.I
)
"""A runtime holds the template of a Kubeflow TrainJob, and with it the cards."""

_NO_REQUESTS = (
    *("tolerations", "nodeSelector", "affinity", "labels", "matchLabels"),
    *("rayStartParams", "minResources"),
)
"""Fields that are about nodes, or repeat what a template asks for."""
_ONLY_DESCRIBE = (
    *("ConfigMap", "Secret", "ResourceQuota", "LimitRange", "Node", "PodTemplate"),
    *("admissionregistration.k8s.io", "apiextensions.k8s.io", "node.k8s.io", "resource.k8s.io"),
    *("hami.io", "kueue.x-k8s.io", "scheduling.x-k8s.io", "scheduling.volcano.sh"),
    *("kyverno.io", "policies.kyverno.io", "mutations.gatekeeper.sh", "templates.gatekeeper.sh"),
    *("karpenter.sh", "monitoring.coreos.com", "ClusterTrainingRuntime", "TrainingRuntime"),
    *("ClusterServingRuntime", "ServingRuntime", "ClusterPolicy", "NVIDIADriver"),
)
"""Kinds and groups that may speak of cards and pods, and create none."""


def only_describes(body: Json) -> bool:
    return body["kind"] in _ONLY_DESCRIBE or objects.group(body) in _ONLY_DESCRIBE


def pod_annotations(holder: Json) -> list[str]:
    keys = objects.section(holder, "metadata", "annotations")
    return [key for key in keys if key.lower().startswith(_POD_ANNOTATIONS)]


def mentions(value: Any, but: frozenset[int] = frozenset(), path: str = "") -> Iterator[str]:
    """The paths of fields that speak of cards. `but` has the identities of parts to pass over."""
    if id(value) in but:
        return
    if isinstance(value, dict):
        for key, each in value.items():
            if key in _NO_REQUESTS or each in (0, "0", "", {}):
                continue
            is_device = "/" in key and path.endswith((".limits", ".requests"))
            if is_device or _RESOURCE.search(key) or _FIELD.fullmatch(key):
                yield f"{path}.{key}".lstrip(".")
            else:
                yield from mentions(each, but, f"{path}.{key}")
    elif isinstance(value, list):
        for at, each in enumerate(value):
            yield from mentions(each, but, f"{path}[{at}]")
    elif isinstance(value, str) and _RESOURCE.search(value):
        yield path.lstrip(".")
