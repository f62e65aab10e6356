"""Cards with MIG: the state of `nvml_mig.c`, as a test sets it up and looks at it.

The figures are those that NVIDIA and its users have published for each model.
"""

import atexit
import ctypes
import json
import mmap
import shutil
import subprocess
import tempfile
from ctypes import Structure, c_char, c_uint
from functools import cache
from pathlib import Path

from hami_operator.agent import nvml_mig
from hami_operator.agent.drivers import MigError
from tests.agent.hosts import CONTAINERIZED, put

# By NVML's number: name, ID, MiB, processors, most instances, size, starts.
A30 = {
    0: ("1g.6gb", 14, 5952, 14, 4, 1, (0, 1, 2, 3)),
    1: ("2g.12gb", 5, 11968, 28, 2, 2, (0, 2)),
    3: ("4g.24gb", 0, 24000, 56, 1, 4, (0,)),
    7: ("1g.6gb+me", 21, 5952, 14, 1, 1, (0, 1, 2, 3)),
}
A100 = {
    0: ("1g.5gb", 19, 4864, 14, 7, 1, (0, 1, 2, 3, 4, 5, 6)),
    1: ("2g.10gb", 14, 9856, 28, 3, 2, (0, 2, 4)),
    2: ("3g.20gb", 9, 19968, 42, 2, 4, (0, 4)),
    3: ("4g.20gb", 5, 19968, 56, 1, 4, (0,)),
    4: ("7g.40gb", 0, 40192, 98, 1, 8, (0,)),
    7: ("1g.5gb+me", 20, 4864, 14, 1, 1, (0, 1, 2, 3, 4, 5, 6)),
    9: ("1g.10gb", 15, 9856, 14, 4, 2, (0, 2, 4, 6)),
}
H100 = {
    0: ("1g.10gb", 19, 9984, 16, 7, 1, (0, 1, 2, 3, 4, 5, 6)),
    1: ("2g.20gb", 14, 20096, 32, 3, 2, (0, 2, 4)),
    2: ("3g.40gb", 9, 40448, 60, 2, 4, (0, 4)),
    3: ("4g.40gb", 5, 40448, 64, 1, 4, (0,)),
    4: ("7g.80gb", 0, 81152, 132, 1, 8, (0,)),
    9: ("1g.20gb", 15, 20096, 26, 4, 2, (0, 2, 4, 6)),
}
RTX_PRO = {
    0: ("1g.24gb", 14, 24192, 46, 4, 3, (0, 3, 6, 9)),
    1: ("2g.48gb", 5, 48512, 94, 2, 6, (0, 6)),
    3: ("4g.96gb", 0, 97408, 188, 1, 12, (0,)),
    10: ("1g.24gb+gfx", 47, 24192, 46, 4, 3, (0, 3, 6, 9)),
    15: ("1g.24gb+me.all", 65, 24192, 46, 1, 3, (0, 3, 6, 9)),
}
MODELS = {"4 units": A30, "8 units": A100, "8 units, Hopper": H100, "12 units": RTX_PRO}
CAPS_MAJOR = 236


def _numbers(names):
    return [(name, c_uint) for name in names.split()]


class _Profile(Structure):
    _fields_ = (*_numbers("id slices most processors memory size starts"), ("name", c_char * 32))


class _Instance(Structure):
    _fields_ = _numbers("card stands id profile compute processes clings serial")


class _Card(Structure):
    _fields_ = (
        *_numbers("memory capable mode pending resets passed_through clients processes"),
        ("profiles", _Profile * 18),
        ("at", _Instance * 12),
    )

    def standing(self):
        """The profile of each instance, by its start."""
        return {
            start: self.profiles[each.profile].name.decode()
            for start, each in enumerate(self.at)
            if each.stands
        }


class _State(Structure):
    _fields_ = (*_numbers("count forbidden ids_by_order serial fill_error"), ("cards", _Card * 4))


@cache
def _compiled():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    source = Path(__file__).with_name("nvml_mig.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", f"{folder}/nvml.so", source], check=True)
    return f"{folder}/nvml.so"


class MigCards:
    """Installed on `host` as the GPU Operator's driver container would. Card n is `GPU-n`."""

    def __init__(self, host):
        self.library = put(host, f"{CONTAINERIZED}/usr/lib64/libnvidia-ml.so.1")
        shutil.copy(_compiled(), self.library)
        with Path(f"{self.library}.state").open("w+b") as file:
            file.truncate(ctypes.sizeof(_State))
            self._memory = mmap.mmap(file.fileno(), 0)
        self.state = _State.from_buffer(self._memory)

    def __getitem__(self, index):
        return self.state.cards[index]

    def install(self, *models, on=True):
        """A model of None has no MIG."""
        self._memory[:] = bytes(len(self._memory))
        self.state.count = len(models)
        for card, model in zip(self.state.cards, models, strict=False):
            card.memory = 16000
            for number, (name, key, memory, processors, most, size, starts) in (
                model or {}
            ).items():
                where = sum(1 << start for start in starts)
                figures = (key, int(name[0]), most, processors, memory, size, where)
                card.profiles[number] = _Profile(*figures, name.encode())
                card.memory = max(card.memory, memory + 768)
            card.capable, card.resets = bool(model), model in (A30, A100)
            card.mode = card.pending = on and bool(model)
        return self

    def make(self, index, name, start, filled=True):
        """As somebody else would, with nvidia-smi."""
        card = self[index]
        [number] = [n for n, each in enumerate(card.profiles) if each.name == name.encode()]
        compute = {7: 4}.get(slices := card.profiles[number].slices, slices - 1)
        self.state.serial += 1
        card.at[start] = _Instance(index, 1, 1 + start, number, filled and 1 + compute)
        if self.state.ids_by_order:
            others = {each.id for at, each in enumerate(card.at) if each.stands and at != start}
            card.at[start].id = min(set(range(1, 14)) - others)
        card.at[start].serial = self.state.serial
        return card.at[start]

    def reset(self):
        """No instance outlasts it, and from Hopper on the mode does not either."""
        for card in self.state.cards:
            for each in card.at:
                each.stands = each.compute = each.processes = 0
            card.mode = card.pending = card.pending and card.resets


def describe_capabilities(host, major=CAPS_MAJOR):
    """As the driver does, for its first two cards."""
    names = [
        f"gpu{card}/gi{outer}{inner}"
        for card in range(2)
        for outer in range(15)
        for inner in ("", *(f"/ci{n}" for n in range(8)))
    ]
    lines = [f"{name}/access {minor}\n" for minor, name in enumerate(names, 3)]
    put(host, "/proc/driver/nvidia-caps/mig-minors", "config 1\nmonitor 2\n" + "".join(lines))
    put(host, "/proc/devices", f"Character devices:\n195 nvidia\n{major} nvidia-caps\n")


class Direct:
    """The driver's side of NVML's process, in this one."""

    async def mig(self, action, card, *numbers):
        answer = json.loads(nvml_mig.answer(json.dumps([action, card, *numbers])))
        if "refused" in answer:
            raise MigError(answer["refused"])
        return answer["result"]
