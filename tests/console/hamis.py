"""Small installations in HAMi's shape."""

import json
from contextlib import asynccontextmanager

import yaml

from hami_operator.cluster.api import path
from hami_operator.console.from_hami import Hami

ADMISSION = "admissionregistration.k8s.io/v1"
OPT_OUT = {"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}
FILE = "/device-config.yaml"


def workload(name, component, containers, **spec):
    labels = {"app.kubernetes.io/component": component}
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers, **spec}}
    return {
        "metadata": {"name": name, "labels": dict(labels)},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def hami(
    nvidia=(),
    *,
    sections=(),
    scheduler=(),
    plugin=(),
    env=(),
    nodeconfig=(),
    selector=None,
    version="2.10.0",
    nodes=(),
):
    """With `nvidia=None` there is no device-config.yaml, as in 2.4.0."""
    has_file = nvidia is not None
    mounts = [{"name": "devices", "mountPath": FILE, "subPath": FILE[1:]}] * has_file
    volumes = [{"name": "devices", "configMap": {"name": "old-devices"}}] * has_file
    extender = {
        "name": "extender",
        "image": "projecthami/hami:tag",
        "command": ["scheduler", *[f"--device-config-file={FILE}"] * has_file, "-v=4", *scheduler],
        "volumeMounts": mounts,
    }
    stock = {
        "name": "kube-scheduler",
        "image": "registry.k8s.io/kube-scheduler:v1.34.0",
        "command": ["kube-scheduler"],
    }
    deployment = workload("old-scheduler", "hami-scheduler", [stock, extender], volumes=volumes)
    deployment["metadata"]["labels"]["app.kubernetes.io/version"] = version
    deployment["metadata"]["namespace"] = "old"
    deployment["spec"]["replicas"] = 1
    server = {
        "name": "plugin",
        "image": "docker.io/projecthami/hami:tag",
        "command": ["nvidia-device-plugin", *[f"--config-file={FILE}"] * has_file, *plugin],
        "env": [{"name": name, "value": value} for name, value in dict(env).items()],
        "volumeMounts": [*mounts, {"name": "nodes", "mountPath": "/config"}],
    }
    daemons = workload(
        "old-plugin",
        "hami-device-plugin",
        [server],
        volumes=[*volumes, {"name": "nodes", "configMap": {"name": "old-nodes"}}],
        nodeSelector={"gpu": "on"} if selector is None else selector,
    )
    webhook = {
        "name": "vgpu.hami.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "clientConfig": {"service": {"namespace": "old", "name": "old"}},
        "namespaceSelector": {"matchExpressions": [OPT_OUT]},
    }
    config_maps = {"old-nodes": {"config.json": json.dumps({"nodeconfig": list(nodeconfig)})}}
    if has_file:
        document = {"nvidia": dict(nvidia), **dict(sections)}
        config_maps["old-devices"] = {FILE[1:]: yaml.safe_dump(document)}
    webhooks = [{"metadata": {"name": "old-webhook"}, "webhooks": [webhook]}]
    return Hami(deployment, [daemons], webhooks, config_maps, [], [], list(nodes))


@asynccontextmanager
async def installed(lab, found):
    """Its webhook has no rules, so it is never called."""
    made = [
        ("deployments", lab.namespace, "apps/v1", found.scheduler),
        ("daemonsets", lab.namespace, "apps/v1", found.plugins[0]),
        ("mutatingwebhookconfigurations", "", ADMISSION, found.webhooks[0]),
        *(
            ("configmaps", lab.namespace, "", {"metadata": {"name": name}, "data": data})
            for name, data in found.config_maps.items()
        ),
    ]
    for plural, namespace, group, body in made:
        here = body | {"metadata": body["metadata"] | {"namespace": namespace}}
        await lab.api.post(path(plural, namespace, group=group), here)
    try:
        yield
    finally:
        for plural, namespace, group, body in made:
            await lab.api.delete(path(plural, namespace, body["metadata"]["name"], group))
