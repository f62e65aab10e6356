"""The nodes that claims and volumes allow, read as kube-scheduler reads them."""

from hami_operator.formats import Json
from hami_operator.formats.hosts import LOCAL_VOLUMES, read_node_terms
from hami_operator.model.hosts import Reach
from hami_operator.model.selectors import NODE_NAME, Requirement

_SUCCESSORS = {
    f"{prefix}/{name}": f"topology.kubernetes.io/{name}"
    for prefix in ("failure-domain.beta.kubernetes.io", "topology.kubernetes.io")
    for name in ("zone", "region")
}
_ZONELESS = tuple(Requirement(key, "DoesNotExist") for key in _SUCCESSORS)
_PLAIN = LOCAL_VOLUMES | {"persistentVolumeClaim", "ephemeral", "csi"}


def claims_of(pod: Json) -> dict[str, str] | None:
    """Each claim's name, and the UID of the owner that it must have, if any.

    None if the pod has resource claims, or volumes with rules of their own.
    """
    metadata, volumes = pod["metadata"], pod["spec"].get("volumes") or ()
    if pod["spec"].get("resourceClaims") or not all(each.keys() <= _PLAIN for each in volumes):
        return None
    named = (each.get("persistentVolumeClaim") for each in volumes)
    own = (f"{metadata['name']}-{each['name']}" for each in volumes if "ephemeral" in each)
    return {each["claimName"]: "" for each in named if each} | dict.fromkeys(own, metadata["uid"])


def mounted(pod: Json) -> set[str]:
    claims = (each.get("persistentVolumeClaim") for each in pod["spec"].get("volumes") or ())
    return {each["claimName"] for each in claims if each}


def is_usable(claim: Json, owner: str) -> bool:
    metadata = claim["metadata"]
    owners = {each["uid"] for each in metadata.get("ownerReferences", ()) if each.get("controller")}
    lost = (claim.get("status") or {}).get("phase") == "Lost"
    return not (lost or metadata.get("deletionTimestamp")) and (not owner or owner in owners)


def is_bound(claim: Json) -> bool:
    return "pv.kubernetes.io/bind-completed" in (claim["metadata"].get("annotations") or {})


def volume_reach(volume: Json) -> Reach:
    """By its node affinity, and by its zone and region labels."""
    required = (volume["spec"].get("nodeAffinity") or {}).get("required")
    found = [read_node_terms(required.get("nodeSelectorTerms") or ())] if required else []
    for key, value in (volume["metadata"].get("labels") or {}).items():
        if key in _SUCCESSORS:
            places = tuple(value.split("__"))
            newer = Requirement(key, "DoesNotExist"), Requirement(_SUCCESSORS[key], "In", places)
            found.append(((Requirement(key, "In", places),), newer, _ZONELESS))
    return tuple(found)


def provisioning_reach(claim: Json, storage_class: Json, driver: Json | None) -> Reach | None:
    """Of a claim that has no volume yet. None if that depends on the volumes or space in stock."""
    if (
        storage_class.get("volumeBindingMode") != "WaitForFirstConsumer"
        or storage_class["provisioner"] == "kubernetes.io/no-provisioner"
        or claim["spec"].get("selector")
        or (driver and driver["spec"].get("storageCapacity"))
    ):
        return None
    topologies = tuple(
        tuple(Requirement(each["key"], "In", tuple(each["values"])) for each in wanted)
        for term in storage_class.get("allowedTopologies") or ()
        if (wanted := term.get("matchLabelExpressions"))
    )
    found = [topologies] if storage_class.get("allowedTopologies") else []
    if node := (claim["metadata"].get("annotations") or {}).get(
        "volume.kubernetes.io/selected-node"
    ):
        found.append(((Requirement(NODE_NAME, "In", (node,)),),))
    return tuple(found)
