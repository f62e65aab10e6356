"""What became of a probe's pod, and what to do about it. Pure."""

import re
from typing import NamedTuple

import orjson

from hami_operator.console.findings import Result, Verdict
from hami_operator.console.probe import script
from hami_operator.console.surveys import complaint
from hami_operator.console.text import counted, size
from hami_operator.console.trial_pod import CONTAINER
from hami_operator.formats import Json, allocations
from hami_operator.model.allocations import Share
from hami_operator.vendors.nvidia import NVIDIA


class Advice(NamedTuple):
    """The parts of a fix that depend on the installation."""

    agent_log: str
    set_runtime_class: str


_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_NO_CONTAINER = ("CreateContainerError", "CreateContainerConfigError", "RunContainerError")
_OTHER_IMAGE = (
    "give --image any image that has python3 and glibc, or -n a namespace that has the pull secret"
)
_NO_DRIVER = (
    "NVIDIA's runtime did not run this container; unless it is the node's default, "
    "{set_runtime_class}"
)
_DELIVERY = (
    "see how the agent hands cards over, with {agent_log}, and set its `delivery` to the way that "
    "this node's runtime takes"
)
_CHECK_CARD = "run nvidia-smi on the node, and look for Xid errors in its dmesg"
_OUT_OF_MEMORY = 2
_NEXT_PROFILE = 1.5
"""CUDA's total may differ a little from a profile's. The next larger has twice the memory."""
_OTHER_USERS = (
    "run nvidia-smi on the node to find what uses more than its share; under memory_scaling above "
    "1, a card may simply be full"
)
_MISMATCH = "the driver's libraries and its kernel module differ in version; reboot the node"
_CUDA_ERRORS = {
    _OUT_OF_MEMORY: ("OUT_OF_MEMORY", _OTHER_USERS),
    34: ("STUB_LIBRARY", "the image's stub of libcuda hides the driver; give --image another"),
    46: ("DEVICE_UNAVAILABLE", "let processes share the card: nvidia-smi --compute-mode=DEFAULT"),
    100: ("NO_DEVICE", "the driver arrived without the card; " + _DELIVERY),
    214: ("ECC_UNCORRECTABLE", "drain the node, and reset the card with nvidia-smi --gpu-reset"),
    802: ("SYSTEM_NOT_READY", "start nvidia-fabricmanager on the node, at the driver's version"),
    803: ("SYSTEM_DRIVER_MISMATCH", _MISMATCH),
    804: ("COMPAT_NOT_SUPPORTED_ON_DEVICE", _MISMATCH),
    999: ("UNKNOWN", "load the module nvidia_uvm on the node; if it is there, " + _CHECK_CARD),
}
_RUNTIME_ERRORS = {
    r"unresolvable CDI devices": "the runtime has no CDI spec for that name; " + _DELIVERY,
    r"no runtime for|failed to find runtime handler|RuntimeHandler .* not supported": (
        "the node's runtime lacks the RuntimeClass's handler; run nvidia-ctk runtime configure "
        "there, and restart the runtime"
    ),
    r"lib(cuda|nvidia-ml)\.so\.1: cannot open": _NO_DRIVER,
    r"driver/library version mismatch": _MISMATCH,
    r"nvidia-container-(cli|runtime)": "NVIDIA's toolkit failed; " + _CHECK_CARD,
    r"python3.*not found|exec format error|GLIBC_|runAsNonRoot": _OTHER_IMAGE,
}
"""By what the runtime or the loader said."""


def judge(pod: Json, advice: Advice) -> Verdict | None:
    """None while the pod may yet get further."""
    verdict = _judge(pod)
    return verdict and _advised(verdict, advice)


def overdue(pod: Json | None, warning: str, seconds: float, advice: Advice) -> Verdict:
    """`warning` is the last that Kubernetes recorded about the pod, or about its Job."""
    longer = f"if it is only slow, raise --timeout above {seconds:g}"
    if not pod:
        fix = "choose with -n a namespace whose Jobs start at once"
        return Verdict("unknown", _said("its Job has no pod", warning), fix)
    if pod["spec"].get("nodeName"):
        fix = _runtime_fix(warning) or f"see the log of the node's kubelet; {longer}"
        return _advised(Verdict("failed", _said("the pod did not finish", warning), fix), advice)
    if refusal := complaint(pod):
        fix = "follow that, or probe again when the node has room"
        return Verdict("unknown", _said("the pod was not placed", refusal), fix)
    if gates := pod["spec"].get("schedulingGates"):
        fix = "choose with -n a namespace whose pods are not queued"
        return Verdict("unknown", f"the pod is held by the gate {gates[0]['name']}", fix)
    fix = f"see the checks of the operator and its leader; {longer}"
    return Verdict("failed", "no scheduler has looked at the pod", fix)


def _advised(verdict: Verdict, advice: Advice) -> Verdict:
    return verdict._replace(fix=verdict.fix.format(**advice._asdict()))


def _judge(pod: Json) -> Verdict | None:
    status = pod["status"]
    states = (c["state"] for c in status.get("containerStatuses", ()) if c["name"] == CONTAINER)
    state: Json = next(states, {})
    waiting, ended = state.get("waiting", {}), state.get("terminated")
    if status.get("phase") == "Failed" and status.get("reason"):
        message = _said(f"the kubelet ended the pod ({status['reason']})", status.get("message"))
        return Verdict("failed", message, "see why with {agent_log}")
    if waiting.get("reason") in _NO_IMAGE:
        message = _said("the image could not be pulled", waiting.get("message"))
        return Verdict("unknown", message, _OTHER_IMAGE)
    if waiting.get("reason") in _NO_CONTAINER:
        return _not_started(waiting.get("message", ""))
    if not ended:
        return None
    try:
        facts = dict(orjson.loads(ended.get("message", "")))
    except (ValueError, TypeError):  # Then these are the runtime's words, or the end of the log.
        return _not_started(ended.get("message") or f"exit status {ended['exitCode']}")
    slots = allocations.decode_slots(pod["metadata"]["annotations"].get(NVIDIA.allocated, ""))
    if not (shares := [share for slot in slots for share in slot]):
        fix = "see the checks of the webhook and of HAMi's scheduler"
        return Verdict("failed", "the pod was bound without an allocation", fix)
    if reserved := pod["metadata"]["annotations"].get(NVIDIA.instances):
        # By its version, CUDA gives the UUID of the instance or of its card.
        made = (each.uuid.replace("MIG-", "GPU-") for each in NVIDIA.read_instances(reserved))
        return _stopped(facts, ended, shares[0], *made) or _confined(facts, shares[0])
    if not facts["limit"]:
        fix = "take NVIDIA's own device plugin off the node, then restart the node's agent pod"
        return Verdict("failed", "another device plugin served the pod, with no limit", fix)
    return _stopped(facts, ended, shares[0]) or _limited(facts, shares[0])


def _not_started(words: str) -> Verdict:
    fix = _runtime_fix(words) or "see the log of the node's container runtime, and {agent_log}"
    result: Result = "unknown" if fix == _OTHER_IMAGE else "failed"
    return Verdict(result, _said("the container did not start", words), fix)


def _runtime_fix(words: str) -> str:
    return next((fix for sign, fix in _RUNTIME_ERRORS.items() if re.search(sign, words)), "")


def _stopped(facts: Json, ended: Json, share: Share, *aliases: str) -> Verdict | None:
    """A verdict on a script that saw the wrong cards, or did not get to its end."""
    step, error, cards = facts["step"], facts.get("error"), facts.get("cards")
    own = [[each.lower()] for each in (share.card, *aliases)]
    if cards is not None and [card.lower() for card in cards] not in own:
        seen = cards[0] if len(cards) == 1 else counted(len(cards), "card")
        fix = "see that no webhook sets NVIDIA_VISIBLE_DEVICES or makes pods privileged; then "
        return Verdict("failed", f"it was given {share.card}, and sees {seen}", fix + _DELIVERY)
    if step == script.DONE:
        return None
    if step == script.LOAD and error:
        return Verdict("failed", _said("the CUDA driver is not in the pod", error), _NO_DRIVER)
    if error:
        return _cuda_error(step, error)
    doing = {script.LOAD: "loading the driver", script.BEYOND: "cuMemAlloc_v2"}.get(step, step)
    if ended.get("reason") == "OOMKilled":
        fix = "choose with -n a namespace that leaves the pod its 1Gi of RAM"
        return Verdict("unknown", f"it ran out of RAM in {doing}", fix)
    return Verdict(
        "failed",
        f"it hung or died in {doing}, with exit status {ended['exitCode']}",
        f"{_CHECK_CARD}; if those are sound, libvgpu is too old for this driver or cannot write "
        "to its folders (SELinux), so use a newer image for it and see {agent_log}",
    )


def _cuda_error(function: str, code: int) -> Verdict:
    name, fix = _CUDA_ERRORS.get(code, ("", _CHECK_CARD))
    error = f"CUDA_ERROR_{name}" if name else f"CUDA error {code}"
    return Verdict("failed", f"{function} failed within the share, with {error}", fix)


def _confined(facts: Json, share: Share) -> Verdict:
    """A MIG instance needs no libvgpu, and may be much larger than what the pod asked for."""
    limit = size(share.memory)
    if facts["total"] > share.memory * _NEXT_PROFILE:
        message = f"its MIG instance has {limit}, and it sees {size(facts['total'])}"
        return Verdict("failed", message, "it did not get its instance; see {agent_log}")
    return Verdict("ok", f"it saw only its own MIG instance, and used some of its {limit}")


def _limited(facts: Json, share: Share) -> Verdict:
    limit, refused = size(share.memory), facts["beyond"] == _OUT_OF_MEMORY
    if not facts["library"]:
        return Verdict(
            "failed",
            "libvgpu is not loaded, so no limit binds",
            "restart the node's agent pod, which installs the library, and see that nothing sets "
            "CUDA_DISABLE_CONTROL in pods",
        )
    if facts["limit"] != f"{share.memory}m":
        message = f"its share is {limit}, and the device plugin set the limit {facts['limit']}"
        return Verdict("failed", message, "it got another pod's share; see {agent_log}")
    # A card that is really full refuses too, so the refusal alone proves nothing.
    if not facts["beyond"] or facts["total"] > share.memory:
        sign = f"sees {size(facts['total'])}" if facts["beyond"] else "could allocate more"
        return Verdict(
            "failed",
            f"libvgpu is loaded and does not bind: with a share of {limit}, the pod {sign}",
            "libvgpu is probably too old for this driver; use a newer image for it",
        )
    if not refused:
        message = f"going beyond the share gave CUDA error {facts['beyond']}, not OUT_OF_MEMORY"
        return Verdict("failed", message, _CHECK_CARD)
    done = f"used {size(script.WITHIN)} of its {limit}, and was refused more than {limit}"
    return Verdict("ok", f"it saw only its own card, {done}")


def _said(what: str, words: object) -> str:
    return f"{what}: {' '.join(str(words).split())}" if words else what
