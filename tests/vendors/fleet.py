"""Random nodes and pods of the vendors that have rules of their own, read as the operator would."""

import json
from dataclasses import replace

from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.vendors import SHIPPED
from tests.bodies import pod_body

SEVEN = {"1g.5gb": (4864, 15, 1, range(7)), "2g.10gb": (9856, 29, 2, (0, 2, 4))}
SEVEN |= {"3g.20gb": (19968, 43, 4, (0, 4)), "7g.40gb": (40192, 100, 8, (0,))}
MIG = "MIG"
_PROFILES = {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"}


def profiles(table=SEVEN):
    return [
        {"name": name, "memoryMB": memory, "core": cores, "sliceCount": int(name[0])}
        | {"placements": [{"start": start, "size": size} for start in starts]}
        for name, (memory, cores, size, starts) in table.items()
    ]


def inventory(key, name, count):
    """The annotations and capacity of so many cards."""
    row = SHIPPED["" if key == MIG else key]

    def listed(slots, memory, **more):
        entries = [
            {"id": f"{name}-{key}-{index}", "index": index, "count": slots, "devmem": memory}
            | {"devcore": 100, "type": row.word, "health": True, **more}
            for index in range(count)
        ]
        return {row.register: json.dumps(entries)}, {row.count: slots * count}

    match key:
        case "MIG":
            return listed(7, 40960, mode="mig", migProfiles=profiles())
        case "AWSNeuron":
            return {}, {row.count: count, row.cores: 2 * count}
        case "MLU" | "Mthreads":
            return {}, {row.cores: row.whole_cores * count, row.memory: 96 * count}
        case "kunlun" | "GCU" | "Metax-GPU":
            return {}, {row.count: count}
        case "Enflame":
            devices = [{"index": str(n), "minor": str(n), "capacity": 6} for n in range(count)]
            stored = json.dumps({"devices": devices, "profiles": _PROFILES})
            return {row.register: stored}, {row.count: 6 * count}
        case "Metax-SGPU":
            card = {"model": "MXC500", "totalDevCount": 3, "totalVRam": 65536, "healthy": True}
            stored = json.dumps([card | {"uuid": f"{name}-mx{n}"} for n in range(count)])
            return {row.register: stored}, {row.count: 3 * count}
    return listed(4, 98304 if key == "XPU" else 65536)


def node_body(name, counts, instance="inf2"):
    annotations, room = {}, {"cpu": 8, "memory": "64Gi", "pods": 110}
    for key, count in counts.items():
        registered, capacity = inventory(key, name, count)
        annotations, room = annotations | registered, room | capacity
    labels = {"node.kubernetes.io/instance-type": instance}
    room = {resource: str(amount) for resource, amount in room.items()}
    metadata = {"name": name, "annotations": annotations, "labels": labels}
    return {"metadata": metadata, "status": {"capacity": room, "allocatable": dict(room)}}


def node(name, counts, **options):
    return read_node(node_body(name, counts, **options))


def random_limits(rng, key):
    row, pick = SHIPPED["" if key == MIG else key], rng.choice
    few = pick([1, 1, 1, 2])
    match key:
        case "MIG" | "":
            memory = pick([4000, 4000, 9000, 19000, None])
            return {row.count: few} | ({row.memory: memory} if memory else {})
        case "AWSNeuron":
            return pick(
                [{row.cores: 1}, {row.cores: 1}, {row.cores: 4}, {row.count: pick([1, 2, 4])}]
            )
        case "kunlun":
            return {row.count: pick([1, 1, 2, 2, 3, 4])}
        case "XPU":
            return {row.count: few, row.memory: pick([1000, 24576, 30000, 90000])}
        case "Enflame":
            return {row.count: pick([1, 1, 2, 3, 6])}
        case "Mthreads":
            return {row.count: few, row.memory: pick([16, 32, 64]), row.cores: pick([2, 4, 8])}
        case "Metax-SGPU":
            return {row.count: 1, row.memory: pick([8, 32]), row.cores: pick([20, 50, 100])}
        case "Ascend910C":
            return {row.count: pick([1, 2, 4])}
        case "Ascend910B3":
            return pick(
                [{row.count: few}, *({row.count: 1, row.memory: m} for m in (9000, 9000, 20000))]
            )
    return {row.count: 1, row.memory: pick([20, 40]), row.cores: pick([20, 50])}


def random_pod(rng, key, uid, containers=1):
    """Its labels repeat MetaX's annotations, for `rules`."""
    labels = {}
    if key == "Metax-SGPU":
        labels = {"policy": rng.choice(["best-effort", "best-effort", "fixed-share"])}
        labels["class"] = rng.choice(["", "online", "offline", "offline"])
        labels["policy"] = labels["policy"] if labels["class"] != "online" else "best-effort"
    keys = {"policy": "metax-tech.com/sgpu-qos-policy", "class": "metax-tech.com/sgpu-app-class"}
    body = pod_body(uid, annotations={keys[each]: text for each, text in labels.items() if text})
    sections = [
        {"name": f"c{n}", "resources": {"limits": random_limits(rng, key)}}
        for n in range(containers)
    ]
    inits = rng.randrange(containers)
    for each in sections[:inits]:
        each |= {"restartPolicy": "Always"} if rng.random() < 0.3 else {}
    body["spec"] |= {"initContainers": sections[:inits], "containers": sections[inits:]}
    body["metadata"] |= {"uid": uid, "labels": labels}
    pod = read_pod(body, Defaults())
    assert not pod.problem
    return replace(pod, ours=True), body
