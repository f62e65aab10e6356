"""The choice of a way to deliver cards. tests/node/test_runtimes.py has runtimes act on each."""

import json

import pytest

from hami_operator.agent.delivery import DeliveryError, Runtime, arrange
from hami_operator.agent.host import Host
from hami_operator.agent.settings import AgentSettings
from tests.agent import hosts
from tests.agent.hosts import CONTAINERIZED, GOOGLES, GPUS, put
from tests.agent.values import A, B

RUNC, OLD_RUNC = Runtime("containerd://2.1.4", False), Runtime("containerd://1.7.27", False)
NVIDIA = Runtime("containerd://1.7.27", True)


def arranged(host, runtime, gpus=GPUS, **settings):
    settings = AgentSettings(node_name="n", host_root=host, cdi_dir=host / "run/cdi", **settings)
    return arrange(settings, gpus, runtime)


@pytest.mark.parametrize(
    ("installation", "runtime", "way", "variable", "cdi_devices"),
    [
        (hosts.gpu_operator, OLD_RUNC, "cdi", f"hami.io/gpu={A}", [f"hami.io/gpu={A}"]),
        (hosts.gpu_operator, NVIDIA, "cdi", f"hami.io/gpu={A}", [f"hami.io/gpu={A}"]),
        (hosts.toolkit, NVIDIA, "variable", A, []),
        (hosts.toolkit_with_spec, NVIDIA, "variable", A, []),
        (hosts.toolkit_with_spec, RUNC, "cdi", A, [f"nvidia.com/gpu={A}"]),
        (hosts.guarded_toolkit, NVIDIA, "mounts", "/var/run/nvidia-container-devices", []),
        (hosts.gke, RUNC, "devices", "void", []),
    ],
)
def test_the_way_follows_the_node(tmp_path, installation, runtime, way, variable, cdi_devices):
    installation(tmp_path)
    delivery = arranged(tmp_path, runtime)
    assert (delivery.way, delivery.cdi_devices([A])) == (way, cdi_devices)
    assert delivery.variable([A]) == {"NVIDIA_VISIBLE_DEVICES": variable}


@pytest.mark.parametrize(
    ("installation", "runtime", "settings", "remedy"),
    [
        (hosts.toolkit, RUNC, {}, "set runtimeClass"),
        (hosts.toolkit_with_spec, OLD_RUNC, {}, "set runtimeClass"),
        (lambda host: hosts.guarded_toolkit(host, "false"), NVIDIA, {}, "volume-mounts = true"),
        (hosts.toolkit, RUNC, {"delivery": "cdi"}, "nvidia-ctk cdi generate"),
        (hosts.toolkit, RUNC, {"delivery": "devices"}, "set driver_root"),
    ],
)
def test_a_node_that_cannot_deliver_names_the_remedy(
    tmp_path, installation, runtime, settings, remedy
):
    installation(tmp_path)
    with pytest.raises(DeliveryError, match=remedy):
        arranged(tmp_path, runtime, **settings)


def test_a_driver_containers_nodes_go_with_the_variable(tmp_path):
    hosts.driver(tmp_path, CONTAINERIZED)
    devices = arranged(tmp_path, NVIDIA).devices([A])
    assert {each["container_path"]: each["host_path"] for each in devices} == {
        node: CONTAINERIZED + node for node in ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia1")
    }


def test_our_spec_follows_a_driver_upgrade(tmp_path):
    hosts.gpu_operator(tmp_path)
    put(tmp_path, "/run/cdi/other.yaml", "{not: [a spec")
    arranged(tmp_path, RUNC)
    [library] = tmp_path.rglob("libcuda.so.580.1")
    library.rename(library.with_name("libcuda.so.590.2"))
    with pytest.raises(DeliveryError, match=r"580\.1, which is gone; restart"):
        arranged(tmp_path, RUNC)
    theirs = tmp_path / "run/cdi/management.nvidia.com-gpu.yaml"
    theirs.write_text(theirs.read_text().replace("580.1", "590.2"))
    arranged(tmp_path, RUNC)
    ours = json.loads((tmp_path / "run/cdi/hami.io-gpu.json").read_text())
    assert ours["containerEdits"]["mounts"][0]["hostPath"].endswith("590.2")


def test_a_card_without_a_node_stops_the_others_only_while_it_is_in_service(tmp_path):
    hosts.gke(tmp_path)
    (tmp_path / "dev/nvidia0").unlink()
    with pytest.raises(DeliveryError, match=f"lacks card {B}"):
        arranged(tmp_path, RUNC)
    assert arranged(tmp_path, RUNC, [GPUS[0], GPUS[1]._replace(answers=False)]).driver == GOOGLES


def test_the_hosts_links_are_followed_within_the_host(tmp_path):
    library = put(tmp_path, "/opt/current/libnvidia-ml.so.580")
    (tmp_path / "usr/lib64").mkdir(parents=True)
    (tmp_path / "usr/lib64/libnvidia-ml.so.1").symlink_to("/alternatives/nvml")
    (tmp_path / "alternatives").mkdir()
    (tmp_path / "alternatives/nvml").symlink_to("../../opt/current/libnvidia-ml.so.580")
    (tmp_path / "run").symlink_to("/run")
    assert Host(tmp_path).driver().nvml == library
