"""Short ways to write Kubernetes objects."""

_RESOURCES = {
    "gpu": "nvidia.com/gpu",
    "mem": "nvidia.com/gpumem",
    "pct": "nvidia.com/gpumem-percentage",
    "cores": "nvidia.com/gpucores",
    "priority": "nvidia.com/priority",
    "cpu": "cpu",
    "ram": "memory",
    "fabric": "example.com/fabric",
}


def amounts(**resources):
    return {_RESOURCES[short]: str(amount) for short, amount in resources.items()}


def apart(**labels):
    """The part of a spec that keeps a pod off the nodes of pods with these labels."""
    return _required("podAntiAffinity", "kubernetes.io/hostname", labels)


def together(topology, **labels):
    return _required("podAffinity", topology, labels)


def _required(kind, topology, labels):
    term = {"topologyKey": topology, "labelSelector": {"matchLabels": labels}}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def container(name="main", sidecar=False, privileged=False, **limits):
    body = {"name": name, "image": "app"}
    if limits:
        body["resources"] = {"limits": amounts(**limits)}
    if sidecar:
        body["restartPolicy"] = "Always"
    if privileged:
        body["securityContext"] = {"privileged": True}
    return body


def pod_body(name="pod", *containers, init=(), annotations=None, labels=None, spec=None, **limits):
    """With no containers, it has one with the given limits."""
    metadata = {"name": name, "annotations": dict(annotations or {}), "labels": dict(labels or {})}
    members = {"containers": list(containers) or [container(**limits)]}
    if init:
        members["initContainers"] = list(init)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": members | (spec or {})}
