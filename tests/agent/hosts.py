"""What each kind of installation leaves on a node. Cards A and B have the nodes 1 and 0."""

import yaml

from hami_operator.agent.drivers import Gpu
from tests.agent.values import A, B

GPUS = [Gpu(A, 0, "A10", 2**34, minor=1), Gpu(B, 1, "A10", 2**34, minor=0)]
CONTAINERIZED = "/run/nvidia/driver"
GOOGLES = "/home/kubernetes/bin/nvidia"
NODES = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia0", "/dev/nvidia1"]


def put(root, path, text=""):
    file = root / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def driver(host, root="", folder="usr/lib64", nodes=None):
    """Returns the host's path of libcuda. `nodes` is the root of the device nodes."""
    for name in ("libnvidia-ml.so", "libcuda.so"):
        library = put(host, f"{root}/{folder}/{name}.580.1", "driver")
        library.with_name(f"{name}.1").symlink_to(library.name)
    for node in NODES:
        put(host, f"{root if nodes is None else nodes}{node}")
    return f"{root}/{folder}/libcuda.so.580.1"


def spec(kind, devices, library, root="", shared=()):
    def nodes(paths):
        return [{"path": path, "hostPath": root + path} for path in paths]

    mount = {"hostPath": library, "containerPath": "/usr/lib64/libcuda.so.1"}
    edits = {
        "env": ["NVIDIA_VISIBLE_DEVICES=void"],
        "mounts": [mount | {"options": ["ro", "nosuid", "nodev", "bind"]}],
        "deviceNodes": nodes(shared),
    }
    listed = [
        {"name": name, "containerEdits": {"deviceNodes": nodes(paths)}}
        for name, paths in devices.items()
    ]
    document = {"cdiVersion": "0.5.0", "kind": kind, "devices": listed, "containerEdits": edits}
    return yaml.safe_dump(document)


def gpu_operator(host):
    library = driver(host, CONTAINERIZED)
    put(host, "/run/nvidia/validations/toolkit-ready")
    management = spec("management.nvidia.com/gpu", {"all": NODES}, library, CONTAINERIZED)
    put(host, "/run/cdi/management.nvidia.com-gpu.yaml", management)


def toolkit(host, settings=""):
    put(host, "/etc/nvidia-container-runtime/config.toml", settings)
    return driver(host)


def toolkit_with_spec(host):
    cards = {A: ["/dev/nvidia1"], B: ["/dev/nvidia0"], "all": NODES[2:]}
    put(host, "/run/cdi/nvidia.yaml", spec("nvidia.com/gpu", cards, toolkit(host), "", NODES[:2]))


def guarded_toolkit(host, mounts="true"):
    """As on Bottlerocket."""
    settings = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
    toolkit(host, f"{settings}accept-nvidia-visible-devices-as-volume-mounts = {mounts}\n")


def gke(host):
    driver(host, GOOGLES, "lib64", nodes="")
