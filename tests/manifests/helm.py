"""Running Helm on our chart."""

import asyncio
import json
import subprocess

import yaml

from hami_operator.sandbox import binaries
from hami_operator.sandbox.processes import clean_environment
from manifests.plain import CHART, HELM

PRESETS = sorted((CHART / "presets").glob("*.yaml"))
MONITORING = {"monitoring": {"prometheus": True, "legacyNames": True, "dashboards": True}}


class HelmError(Exception):
    pass


async def helm(*words, values=None, package=HELM):
    command = [await binaries.install([package]) / "helm", *words]
    done = await asyncio.to_thread(
        subprocess.run,
        command if values is None else [*command, "--values=-"],
        input=json.dumps(values),
        capture_output=True,
        text=True,
        env=clean_environment(),
    )
    if done.returncode:
        raise HelmError(done.stderr + done.stdout)
    return done.stdout


async def render(values=None, *flags, namespace="hami-system", version="v1.34.3", package=HELM):
    where = (f"--namespace={namespace}", f"--kube-version={version}")
    text = await helm("template", CHART, *where, *flags, values=values, package=package)
    return [each for each in yaml.safe_load_all(text) if each]


def one(objects, kind, name=None):
    name = name or {"DaemonSet": "hami-agent"}.get(kind)
    (found,) = (
        each
        for each in objects
        if each["kind"] == kind and name in (None, each["metadata"]["name"])
    )
    return found


def pod_spec(objects, kind):
    return one(objects, kind)["spec"]["template"]["spec"]


def images(objects):
    """By container."""
    pods = [pod_spec(objects, kind) for kind in ("Deployment", "DaemonSet")]
    containers = [
        each for pod in pods for each in pod["containers"] + pod.get("initContainers", [])
    ]
    return {each["name"]: each["image"] for each in containers}
