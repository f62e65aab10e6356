"""The shipped manifests, changed only as far as running the operator outside a pod forces."""

from collections.abc import Iterable
from pathlib import Path

import orjson

from hami_operator.admission.rules import POLICY, RuleKeeper
from hami_operator.cluster.api import Api, ClusterError, path
from hami_operator.documents import read_documents, read_mapping, yaml_text
from hami_operator.formats import Json, names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.scheduler_config import completed
from hami_operator.sandbox.control_plane import ControlPlane
from hami_operator.vendors import Vendors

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
    redirect(objects, webhook_address)
    await plane.kubectl("apply", "--filename=-", stdin="---\n".join(map(yaml_text, objects)))
    await plane.kubectl("wait", "--for=condition=Established", "crd", "--all")


def redirect(objects: Iterable[Json], webhook_address: str) -> None:
    for webhook in (webhook for each in objects for webhook in each.get("webhooks", ())):
        webhook["clientConfig"] = {"url": f"https://{webhook_address}/webhook"}


async def is_admitting(api: Api, defaults: Defaults) -> bool:
    try:
        pod = await _try(api, {"annotations": {names.ASK_MEMORY: "1"}})
    except ClusterError:
        return False
    return pod["spec"]["schedulerName"] in defaults.profiles


async def is_guarding(api: Api, defaults: Defaults) -> bool:
    """Whether the rules for the vendors are stored and in force, which comes a second later."""
    keys = [row.allocated for row in defaults.vendors if not row.is_default]
    try:
        if await RuleKeeper(api, defaults).outdated():
            return False
        if not (keys and await api.find(POLICY.replace("policies", "policybindings"))):
            return True
        ignored = {"hami.io/webhook": "ignore"}
        await _try(api, {"annotations": dict.fromkeys(keys, ""), "labels": ignored})
    except ClusterError as error:
        return all(key in str(error) for key in keys)
    return False


async def _try(api: Api, metadata: Json) -> Json:
    spec = {"containers": [{"name": "probe", "image": "probe"}]}
    probe = {"metadata": {"generateName": "probe-", **metadata}, "spec": spec}
    return await api.call("POST", path("pods", "kube-public"), probe, params={"dryRun": "All"})


async def token(plane: ControlPlane, account: str, namespace: str = NAMESPACE) -> str:
    made = await plane.kubectl("create", "token", account, "-n", namespace, "--duration=8760h")
    return made.strip()


def scheduler_config(kubeconfig: Path, extender_port: int, lease_seconds: int | None) -> Json:
    config = _shipped_config()
    config["clientConnection"]["kubeconfig"] = str(kubeconfig)
    for extender in config["extenders"]:
        extender["urlPrefix"] = f"http://127.0.0.1:{extender_port}"
    if lease_seconds:
        timing = {"leaseDuration": f"{lease_seconds}s", "renewDeadline": f"{lease_seconds * 667}ms"}
        config["leaderElection"] |= timing
    return config


def _shipped_config() -> Json:
    return read_mapping((MANIFESTS / "kube-scheduler.yaml").read_bytes(), "manifests")


def complete(file: Path, config: Json, vendors: Vendors) -> bool:
    """The job of the operator's init container. Returns whether the file has changed."""
    profiles = _shipped_config()["profiles"]  # Without the names of an earlier table.
    text = yaml_text(completed(config | {"profiles": profiles}, vendors))
    if changed := not file.exists() or file.read_text() != text:
        file.write_text(text)
    return changed
