"""The sizes past which a pod is refused, so that none can keep the operator from the others."""

from hami_operator.formats import FormatError, Json, names
from hami_operator.formats.asking import wants_cards
from hami_operator.formats.choices import comma_list
from hami_operator.formats.hosts import read_hosts
from hami_operator.formats.limits import containers, resources
from hami_operator.formats.quantities import typed_whole
from hami_operator.vendors import Vendor

MOST_CONTAINERS = 256
MOST_GPU_CONTAINERS = 32
MOST_MEMBERS = 1024
MOST_LISTED = 256
LONGEST_ENTRY = 128
MOST_OF_OUR_ANNOTATIONS = 64
MOST_POD_RULES = 32
MOST_NODE_RULES = 1024
KUBERNETES_ANNOTATION_KIB = 256
MOST_ANNOTATION_KIB = 192
"""The rest is for the allocation, without which the pod could not start."""

DOMAINS = ("hami.io/", "nvidia.com/")


def check_bulk(pod: Json, most_kib: int = KUBERNETES_ANNOTATION_KIB) -> None:
    """Before any other work is done on the pod."""
    annotations = (pod.get("metadata") or {}).get("annotations") or {}
    size = sum(len(f"{key}{value}".encode()) for key, value in annotations.items())
    _at_most(-(-size // 1024), most_kib, "KiB of annotations", "shorten them")
    count = sum(1 for _ in containers(pod["spec"]))
    _at_most(count, MOST_CONTAINERS, "containers", "split it into several pods")


def check_size(pod: Json, vendor: Vendor) -> None:
    """For a pod that is ours to place."""
    check_bulk(pod, MOST_ANNOTATION_KIB)
    annotations = (pod.get("metadata") or {}).get("annotations") or {}
    count = sum(key.lower().startswith(DOMAINS) for key in annotations)
    what = f"annotations under {' and '.join(DOMAINS)}"
    _at_most(count, MOST_OF_OUR_ANNOTATIONS, what, "remove some")
    for key in vendor.choice_keys:
        entries = comma_list(annotations.get(key, ""))
        if key in (vendor.use_uuids, vendor.ban_uuids, *vendor.second_lists):
            entries = tuple(" ".join(entries).split())
        _at_most(len(entries), MOST_LISTED, f"entries in {key}", "select nodes by a label instead")
        longest, what = max(map(len, entries), default=0), f"characters in one entry of {key}"
        _at_most(longest, LONGEST_ENTRY, what, "put commas between the names")
    if (typed_whole(annotations.get(names.GROUP_MINIMUM, "")) or 0) > MOST_MEMBERS:
        raise FormatError(
            f"{names.GROUP_MINIMUM} is {annotations[names.GROUP_MINIMUM].strip()}, and at most "
            f"{MOST_MEMBERS} pods can start together; lower it"
        )


def check_demands(pod: Json, vendor: Vendor) -> None:
    """Once its annotations have been turned into limits."""
    count = sum(wants_cards(resources(body), vendor) for _, body in containers(pod["spec"]))
    _at_most(count, MOST_GPU_CONTAINERS, "containers with GPUs", "split it into several pods")
    hosts = read_hosts(pod["metadata"], pod["spec"])
    rules = (*hosts.apart, *hosts.near, *(spread.peers for spread in hosts.spreads))
    _at_most(len(rules), MOST_POD_RULES, "required rules between pods", "merge some of them")
    wanted = sum(map(len, hosts.alternatives)) + sum(len(each.selector or ()) for each in rules)
    what = "selector requirements, tolerations and host ports"
    _at_most(
        wanted + len(hosts.tolerations) + len(hosts.ports), MOST_NODE_RULES, what, "merge some"
    )


def _at_most(count: int, most: int, what: str, remedy: str) -> None:
    if count > most:
        raise FormatError(f"the pod has {count} {what}, and the limit is {most}; {remedy}")
