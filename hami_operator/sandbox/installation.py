"""The shipped manifests, changed only as far as running the operator outside a pod forces."""

from pathlib import Path

import orjson

from hami_operator.documents import read_documents, read_mapping, yaml_text
from hami_operator.sandbox.control_plane import ControlPlane

_PACKAGED = Path(__file__).parent / "manifests"
MANIFESTS = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[2] / "manifests"
NAMESPACE = "hami-system"


async def install(plane: ControlPlane, webhook_address: str) -> None:
    objects = read_documents((await plane.kubectl("kustomize", MANIFESTS)).encode(), "manifests")
    version = orjson.loads(await plane.kubectl("get", "--raw=/version"))["gitVersion"]
    for each in objects:
        if each["kind"] == "Deployment":
            each["spec"]["replicas"] = 0
            scheduler = each["spec"]["template"]["spec"]["containers"][-1]
            scheduler["image"] = f"{scheduler['image'].rpartition(':')[0]}:{version}"
        elif each["kind"] == "MutatingWebhookConfiguration":
            url = f"https://{webhook_address}/webhook"
            each["webhooks"][0]["clientConfig"] = {"url": url}
    await plane.kubectl("apply", "--filename=-", stdin="---\n".join(map(yaml_text, objects)))
    await plane.kubectl("wait", "--for=condition=Established", "crd", "--all")


async def token(plane: ControlPlane, account: str, namespace: str = NAMESPACE) -> str:
    made = await plane.kubectl("create", "token", account, "-n", namespace, "--duration=8760h")
    return made.strip()


def scheduler_config(kubeconfig: Path, extender_port: int, lease_seconds: int | None) -> str:
    config = read_mapping((MANIFESTS / "kube-scheduler.yaml").read_bytes(), "manifests")
    config["clientConnection"]["kubeconfig"] = str(kubeconfig)
    config["extenders"][0]["urlPrefix"] = f"http://127.0.0.1:{extender_port}"
    if lease_seconds:
        timing = {"leaseDuration": f"{lease_seconds}s", "renewDeadline": f"{lease_seconds * 667}ms"}
        config["leaderElection"] |= timing
    return yaml_text(config)
