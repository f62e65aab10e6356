"""The probe's script on a stand-in for the driver, and the verdict on each way that it can end."""

import inspect

import pytest

from hami_operator.console.probe import script
from hami_operator.console.probe.running import REPORT
from hami_operator.console.probe.verdicts import Advice, judge, overdue
from hami_operator.formats import allocations
from hami_operator.model.allocations import Share
from hami_operator.vendors.nvidia import NVIDIA

CARD, OTHER = "GPU-01234567-89ab-cdef-0123-456789abcdef", "GPU-ffffffff-0000-1111-2222-333333333333"
SHARE = Share(CARD, 1024, 0)
ADVICE = Advice("AGENT'S LOG", "SET THE CLASS")


def pod(state=None, node="n1", **status):
    states = [{"name": "proxy", "state": {"running": {}}}, {"name": "probe", "state": state or {}}]
    return {
        "metadata": {"annotations": {NVIDIA.allocated: allocations.encode_slots([[], [SHARE]])}},
        "spec": {"nodeName": node},
        "status": {"containerStatuses": states} | status,
    }


@pytest.fixture
def probe(driver, tmp_path):
    def probe(seconds=50, **changes):
        command = ["python3", "-c", inspect.getsource(script), REPORT, "1024", str(seconds)]
        return judge(pod(driver.run(command, SHARE, tmp_path / "report", **changes)), ADVICE)

    return probe


def test_a_sound_node_passes(probe):
    assert probe() == (
        "ok",
        "it saw only its own card, used 64Mi of its 1Gi, and was refused more than 1Gi",
        "",
    )


@pytest.mark.parametrize(
    ("changes", "message", "fix"),
    [
        ({"LD_LIBRARY_PATH": None}, "did not start: ", "SET THE CLASS"),
        ({"LD_LIBRARY_PATH": None, "LD_PRELOAD": None}, "driver is not in", "SET THE CLASS"),
        ({"STAND_IN_CARDS": ""}, "cuInit failed within the share, with CUDA_ERROR_NO_", "delivery"),
        ({"STAND_IN_CARDS": OTHER}, f"given {CARD}, and sees {OTHER}", "NVIDIA_VISIBLE_DEVICES"),
        ({"STAND_IN_CARDS": f"{CARD},{OTHER}"}, "sees 2 cards", "privileged"),
        ({"LD_PRELOAD": None}, "libvgpu is not loaded", "restart the node's agent"),
        ({"CUDA_DEVICE_MEMORY_LIMIT_0": None}, "another device plugin", "take NVIDIA's own"),
        ({"CUDA_DEVICE_MEMORY_LIMIT_0": "900m"}, "set the limit 900m", "AGENT'S LOG"),
        ({"STAND_IN_BLIND": 1}, "could allocate more", "newer image"),
        # The card refuses, and a careless probe would take that for the limit.
        ({"STAND_IN_BLIND": 1, "STAND_IN_FREE": 800}, "the pod sees 16Gi", "newer image"),
        ({"STAND_IN_FREE": 620}, "cuMemAlloc_v2 failed within the share", "more than its share"),
        ({"STAND_IN_FREE": 100}, "CtxRetain failed within the share", "more than its share"),
        ({"STAND_IN_FAULT": "cuInit=802"}, "SYSTEM_NOT_READY", "fabricmanager"),
        ({"STAND_IN_FAULT": "cuInit=803"}, "DRIVER_MISMATCH", "reboot"),
        ({"STAND_IN_FAULT": "cuInit=999"}, "CUDA_ERROR_UNKNOWN", "nvidia_uvm"),
        ({"STAND_IN_FAULT": "cuDevicePrimaryCtxRetain=46"}, "UNAVAILABLE", "--compute-mode"),
        ({"STAND_IN_FAULT": "cuCtxSynchronize=700"}, "CUDA error 700", "Xid"),
        ({"STAND_IN_FAULT": "cuMemsetD8_v2=crash"}, "died in cuMemsetD8_v2", "newer image"),
        ({"STAND_IN_FAULT": "cuInit=hang", "seconds": 2}, "hung or died in cuInit", "Xid"),
    ],
)
def test_each_fault_of_a_node_names_its_fix(probe, changes, message, fix):
    verdict = probe(**changes)
    assert verdict.result == "failed"
    assert message in verdict.message
    assert fix in verdict.fix


def waiting(reason, message):
    return pod({"waiting": {"reason": reason, "message": message}})


def unstarted(message):
    return pod({"terminated": {"reason": "StartError", "exitCode": 128, "message": message}})


@pytest.mark.parametrize(
    ("body", "result", "fix"),
    [
        (pod(phase="Failed", reason="UnexpectedAdmissionError", message="x"), "failed", "AGENT'S"),
        (waiting("ErrImagePull", "denied"), "unknown", "--image"),
        (waiting("CreateContainerError", "unresolvable CDI devices {a}"), "failed", "`delivery`"),
        (unstarted('exec: "python3": executable file not found'), "unknown", "--image"),
        (unstarted("nvidia-container-cli: driver/library version mismatch"), "failed", "reboot"),
        (unstarted("7"), "failed", "container runtime"),
    ],
)
def test_a_container_that_never_ran_names_its_fix(body, result, fix):
    verdict = judge(body, ADVICE)
    assert (verdict.result, fix in verdict.fix) == (result, True)


def test_a_pod_on_its_way_is_judged_only_when_the_time_is_up():
    creating = waiting("ContainerCreating", "")
    assert judge(creating, ADVICE) is None
    assert judge(pod({"running": {}}), ADVICE) is None
    said = 'failed to get sandbox runtime: no runtime for "nvidia" is configured'
    assert "nvidia-ctk runtime configure" in overdue(creating, said, 60, ADVICE).fix
    assert "--timeout above 60" in overdue(creating, "", 60, ADVICE).fix
    refusal = {"type": "PodScheduled", "status": "False", "message": "quota"}
    assert (
        "not placed: quota" in overdue(pod(node="", conditions=[refusal]), "", 60, ADVICE).message
    )
    assert overdue(pod(node=""), "", 60, ADVICE).result == "failed"
    assert "no pod: forbidden" in overdue(None, "forbidden", 60, ADVICE).message
