"""Other vendors' nodes and pods in a lab."""

from hami_operator.cluster.api import path
from hami_operator.sandbox import samples
from hami_operator.sandbox.nodes import SERVED
from hami_operator.vendors import DEFAULT, SHIPPED
from tests.lab import eventually, scrape

HOST = "kubernetes.io/hostname"
MIG = "mig"


def sample(lab, short, *keys, served=True, **options):
    """A node with these vendors' cards."""
    name = lab.node_name(short)
    if keys == (MIG,):
        body = samples.mig_node(name, DEFAULT, **options)
    else:
        body = samples.node(name, *(SHIPPED[key] for key in keys), **options)
    if not served:
        del body["metadata"]["labels"][SERVED]
    return body


async def add(lab, *bodies):
    """Returns the first one's name once the operator knows them all."""
    for body in bodies:
        body["metadata"]["labels"] |= lab.selector | {HOST: body["metadata"]["name"]}
        await lab.api.post(path("nodes"), body)
    names = [body["metadata"]["name"] for body in bodies]

    async def known():
        return set(names) <= (await books(lab)).keys()

    await eventually(known, "the operator to know the nodes")
    return names[0]


async def books(lab):
    """By node, all that the operator says of its cards."""
    found = {}
    for name, each in (await scrape((await lab.sandbox.leader()).url("metrics"), "hami_")).items():
        for _, labels, value, *_ in each:
            if "device_uuid" in labels and name.startswith(("hami_gpu_", "hami_node_gpu_mig")):
                found.setdefault(labels["node"], {})[name, *sorted(labels.items())] = value
    return found


def asking(name, key, count=1, memory=None, cores=None):
    """A container. The memory is in the vendor's own units."""
    row = SHIPPED["" if key == MIG else key]
    amounts = {row.count: count, row.memory: memory, row.cores: cores}
    limits = {resource: str(amount) for resource, amount in amounts.items() if resource and amount}
    return {"name": name, "image": "app", "resources": {"limits": limits}}


def on(node):
    return {"nodeSelector": {HOST: node}}


async def notes(lab, node):
    return (await lab.api.get(path("nodes", name=node)))["metadata"].get("annotations", {})


async def started(lab, name):
    """The pod, which must not have failed in its plugin."""
    pod = await lab.until(name, lambda pod: pod["status"]["phase"] != "Pending", "admitted")
    assert pod["status"]["phase"] == "Running", pod["status"]
    return pod
