"""What HAMi 2.10 did with each vendor's pods, and the right outcome where it is at fault."""

import copy
import json
import re
from pathlib import Path

from tests.bodies import pod_body

_STORED = json.loads((Path(__file__).parent / "cases.json").read_text())
_TIMES = {"<unix s>": r"\d{1,10}", "<unix ns>": r"\d{19}"}


def _pair(name, text):
    return {f"hami.io/{name}-devices-{side}": text for side in ("allocated", "to-allocate")}


def _bound(annotations, lock=None):
    return {"result": "bound", "annotations": annotations, "nodeLock": lock or {}}


def _reserved(container, profile, size, *starts):
    entries = [
        {"containerIndex": container, "deviceIndex": index, "gpuUUID": "GPU-a", "profile": profile}
        | {"placement": {"start": start, "size": size}}
        for index, start in enumerate(starts)
    ]
    return {"hami.io/vgpu-mig-allocations": json.dumps(entries)}


def _right(case):
    """The case with each defect's right value. Later pods then find another node."""
    pods = {pod["name"]: pod for pod in case["pods"]}
    expected = {name: pod["expected"] for name, pod in pods.items()}
    match case["vendor"], case["name"]:
        case "AMD" | "Hygon", "a container without a card before one with":
            written = expected["p0"]["annotations"]
            written |= {key: f";{text}" for key, text in written.items()}
        case "Ascend", "memory rounds up to a template":
            pods["p3"]["expected"] = {"result": "unschedulable"}
            # Without p3 the card has room for 12288 MiB beside p4.
            template = '[{"UUID":"npu-0","temp":"vir04","memory":12288}]'
            written = _pair("Ascend310P", "npu-0,Ascend310P,12288,0:;")
            written |= {"huawei.com/Ascend310P": template, "predicate-time": "<unix s>"}
            expected["p5"] |= _bound(written, {"hami.io/mutex.lock": "<RFC 3339>,default,p5"})
        case "Cambricon", "two cards, of which the profile names one":
            pods["p0"]["expected"] = {"result": "refused"}
        case "Enflame", "DRS: six single slices are 102 % of the cores":
            pods["p5"]["expected"] = copy.deepcopy(expected["p4"])
        case "Kunlun", "whole cards: a pair after three singles":
            cards = "".join(f"n1-kunlun-{index},kunlun,98304,100:" for index in (6, 7))
            written = {"BAIDU_COM_DEVICE_IDX": "6,7", "hami.io/kunlun-allocated": f"{cards};"}
            pods["p4"]["expected"] = _bound(written)
        case "MetaX", "whole cards":
            cards = "".join(f"n1-metax-{index},Metax-GPU,65536,100:;" for index in (0, 1))
            pods["p0"]["expected"] = _bound(_pair("metax-gpu", cards))
            pods["p1"]["expected"] = {"result": "unschedulable"}
        case "NVIDIA MIG", "profile and placement order":
            # The whole card would now fit, and leave the others nothing. It has a test of its own.
            case["pods"].remove(pods["p0"])
            # At 4 the second instance leaves a place for the 3g that HAMi has to refuse.
            for name, start, size, profile, amounts in (
                ("p2", 4, 2, "2g.10gb", "9856,29"),
                ("p4", 0, 4, "3g.20gb", "19968,43"),
            ):
                written = _pair("vgpu", f"GPU-a,NVIDIA,{amounts}:;") | _reserved(
                    0, profile, size, start
                )
                pods[name]["expected"] = _bound(
                    written, {"hami.io/mutex.lock": f"<RFC 3339>,default,{name}"}
                )
        case "NVIDIA MIG", _:
            written = _pair("vgpu", ";GPU-a,NVIDIA,9856,29:GPU-a,NVIDIA,9856,29:;")
            expected["p0"]["annotations"] = written | _reserved(1, "2g.10gb", 2, 0, 2)
    for pod in case["pods"]:
        written, limits = pod["expected"].get("annotations", {}), pod["containers"][0]
        if "CAMBRICON_DSMLU_ASSIGNED" in written:
            written["CAMBRICON_DSMLU_ASSIGHED"] = "false"
        if "assigned-containers" in written and "enflame.com/drs-gcu" not in limits:
            count = {"enflame.com/drs-gcu": written["enflame.com/gcu-request-size"]}
            pod["expected"]["admission"] = {"c0": {"limits": count, "requests": count}}
    return case


CASES = {f"{case['vendor']}: {case['name']}": _right(case) for case in _STORED["cases"]}
EVERY_BOUND_POD = _STORED["everyBoundPod"]


def node_body(case, name="n1"):
    given = case["node"]
    room = {"cpu": "64", "memory": "256Gi", "pods": "110"} | given["capacity"]
    metadata = {
        "name": name,
        **{key: dict(given.get(key, {})) for key in ("annotations", "labels")},
    }
    return {"metadata": metadata, "status": {"capacity": room, "allocatable": dict(room)}}


def case_pod(pod):
    def section(name, limits):
        return {"name": name, "image": "none", "resources": {"limits": dict(limits)}}

    body = pod_body(pod["name"], annotations=dict(pod.get("annotations", {})))
    for key, letter in (("initContainers", "i"), ("containers", "c")):
        body["spec"][key] = [
            section(f"{letter}{n}", each) for n, each in enumerate(pod.get(key, ()))
        ]
    return body


def differences(written, expected):
    """The annotations that differ, but for times and the order of one container's cards."""
    wanted = EVERY_BOUND_POD | expected["annotations"]
    return {
        key: (written.get(key), wanted.get(key))
        for key in written.keys() | wanted.keys()
        if not (key in written and key in wanted and _agrees(written[key], wanted[key]))
    }


def _agrees(text, wanted):
    if wanted in _TIMES:
        return re.fullmatch(_TIMES[wanted], text)
    return _unordered(text) == _unordered(wanted)


def _unordered(text):
    if text.startswith("[["):
        return [sorted(each, key=str) for each in json.loads(text)]
    if text.startswith("["):
        return sorted(json.loads(text), key=str)
    return [sorted(slot.split(":")) for slot in text.split(";")] if text.endswith(";") else text
