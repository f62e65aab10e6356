"""The vendors' sections of HAMi's `device-config.yaml`, as rows of the table."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import Field, ValidationError

from hami_operator.formats import FormatError, Json, shown
from hami_operator.setting_values import Values, keyed, mistake
from hami_operator.vendor_settings import Resource, RuntimeClass, Word, check_table
from hami_operator.vendors import DEFAULT, SHIPPED, Vendor, ascend, rows

_Model = TypeVar("_Model", bound=Values)

NVIDIA_KEYS = {
    "resourceCountName": "count",
    "resourceMemoryName": "memory",
    "resourceMemoryPercentageName": "percent",
    "resourceCoreName": "cores",
    "resourcePriorityName": "priority",
}
_COUNT = {"resourceCountName": "count"}
_CORES = {"resourceCoreName": "cores"}
_USUAL = _COUNT | {"resourceMemoryName": "memory"} | _CORES
_FACTOR = {"memoryFactor": "memory_unit"}
_SHARED = {"resourceVCountName": "count", "resourceVMemoryName": "memory"}
_NAMES: dict[str, dict[str, dict[str, str]]] = {
    "amd": {"AMD": _USUAL},
    "awsneuron": {"AWSNeuron": _COUNT | _CORES},
    "biren": {"Biren": _COUNT},
    "cambricon": {"MLU": _USUAL},
    "enflame": {
        "GCU": {"resourceNameGCU": "count"},
        "Enflame": {
            "resourceNameDRSGCU": "count",
            "resourceNameGCUMemory": "memory",
            "resourceNameGCUCore": "cores",
        },
    },
    "hygon": {"DCU": _USUAL | _FACTOR, "HCU": _USUAL | _FACTOR},
    "iluvatar": {rows.OLDER_ILUVATAR.word: _USUAL},
    "kunlun": {"kunlun": _COUNT, "XPU": _SHARED},
    "metax": {"Metax-GPU": _COUNT, "Metax-SGPU": _SHARED | {"resourceVCoreName": "cores"}},
    "mthreads": {"Mthreads": _USUAL},
    "vastai": {"Vastai": _COUNT},
}
"""For each section that only gives names: its rows, and the column that each key sets."""
SECTIONS = (*_NAMES, "iluvatars", "vnpus")
_FOR_THE_PLUGIN = ("chipName", "aiCore", "aiCPU")
_CHIP = {
    "commonWord": "word",
    "resourceName": "count",
    "resourceMemoryName": "memory",
    **_CORES,
    **_FACTOR,
    "runtimeClassName": "runtime_class",
    "memoryAllocatable": "whole",
    "memoryCapacity": "capacity",
    "overwriteEnv": "hides",
    "superPod": "in_pairs",
    "templates": "templates",
}


class _Names(Values):
    """An empty one stays as it is shipped."""

    count: Resource = ""
    memory: Resource = ""
    percent: Resource = ""
    cores: Resource = ""
    priority: Resource = ""
    memory_unit: int = Field(0, ge=0, le=2**20)
    runtime_class: RuntimeClass = ""

    def given_to(self, row: Vendor) -> Vendor:
        return replace(row, **{key: value for key, value in self if value and key in _COLUMNS})


_COLUMNS = frozenset(_Names.model_fields)


class _Entry(_Names):
    word: Word


class _Chip(_Entry):
    whole: int = Field(0, ge=0, lt=10**6)
    capacity: int = Field(0, ge=0, lt=10**6)
    hides: bool = False
    in_pairs: bool | None = None
    templates: list[Any] | None = None


class _Template(Values):
    name: Word
    memory: int = Field(gt=0, lt=10**6)


class _Chips(Values):
    soft: bool = False
    configs: list[Any] = Field([])


class Sections:
    """A vendor or chip that the file leaves out stays as it is shipped."""

    def __init__(self, document: Json, nvidia: Json) -> None:
        """`nvidia` has that section's resource names."""
        self.unused: list[str] = []
        """What is not honoured."""
        self._rows = {row.word: row for row in SHIPPED}
        self._rows[DEFAULT.word] = self._read(_Names, nvidia, NVIDIA_KEYS, "nvidia").given_to(
            DEFAULT
        )
        for name, section in keyed(document, SECTIONS, "setting ", others=True).items():
            if name not in SECTIONS:
                self.unused.append(name)
            elif name == "vnpus":
                self._vnpus(section)
            elif name == "iluvatars":
                self._list(list(self._iluvatars(section)), name)
            elif section is not None:
                self._rename(name, _mapping(section, name))
        check_table(self.rows)

    @property
    def rows(self) -> list[Vendor]:
        return list(self._rows.values())

    def _rename(self, name: str, section: Json) -> None:
        targets = _NAMES[name]
        known = {key for keys in targets.values() for key in keys}
        section = self._honoured(section, known, name)
        written = " ".join(each for each in section.values() if isinstance(each, str)).lower()
        if name == "hygon" and "/" in written:
            # HAMi 2.11 has the same keys for its new names.
            word = "HCU" if "hcu" in written else "DCU"
            targets = {word: targets[word]}
        for word, keys in targets.items():
            own = {key: value for key, value in section.items() if key in keys}
            row = self._rows.get(word, rows.OLDER_ILUVATAR)
            self._rows[word] = self._read(_Names, own, keys, name).given_to(row)

    def _iluvatars(self, section: Any) -> Iterator[Vendor]:
        if not isinstance(section, list | None):
            raise FormatError(f"setting iluvatars is {shown(section)}; it must be a list")
        for number, given in enumerate(section or ()):
            entry = self._read(
                _Entry, given, {"commonWord": "word"} | _USUAL, f"iluvatars.{number}"
            )
            yield entry.given_to(rows.iluvatar(entry.word))

    def _vnpus(self, section: Any) -> None:
        """Before HAMi 2.9 it was only the list."""
        section = section if isinstance(section, dict) else {"configs": section}
        read = self._read(_Chips, section, {"hamiVnpuCore": "soft", "configs": "configs"}, "vnpus")
        self._list([self._chip(each, f"vnpus.{n}") for n, each in enumerate(read.configs)], "vnpus")
        for row in self.rows:
            if isinstance(row, ascend.Ascend):
                self._rows[row.word] = replace(row, soft_by_default=read.soft)

    def _chip(self, given: Any, place: str) -> Vendor:
        entry = self._read(_Chip, given, _CHIP, place)
        shipped = next((each for each in ascend.CHIPS if each.word == entry.word), None)
        whole, capacity, templates = entry.whole, entry.capacity, {}
        for number, each in enumerate(entry.templates or ()):
            keys = {"name": "name", "memory": "memory"}
            template = self._read(_Template, each, keys, f"{place}.templates.{number}")
            templates[template.name] = template.memory
        if not whole:
            if not shipped:
                raise FormatError(f"setting {place}: {entry.word} needs memoryAllocatable, in MiB")
            whole, capacity = shipped.ladder[-1].memory, capacity or shipped.capacity
            if entry.templates is None:
                templates = {size.name: size.memory for size in shipped.ladder[:-1]}
        row = ascend.chip(entry.word, whole, templates, capacity)
        self.unused += (
            f"{entry.word}'s template {name}, which is no less than a card"
            for name, memory in templates.items()
            if memory >= whole
        )
        if entry.in_pairs and not row.in_pairs:
            self.unused.append(f"superPod for {entry.word}, which HAMi ignores too")
        if entry.in_pairs is False:
            row = replace(row, in_pairs=False)
        if entry.hides:
            row = replace(row, hiding_variable=ascend.VISIBLE_DEVICES_ENV)
            self.unused.append("vnpus' overwriteEnv for pods without such a chip")
        return entry.given_to(row)

    def _list(self, listed: list[Vendor], place: str) -> None:
        words: set[str] = set()
        for row in listed:
            if row.word in words or self._rows.get(row.word, row).maker != row.maker:
                raise FormatError(f"setting {place}: commonWord {row.word} is taken; change it")
            words.add(row.word)
            self._rows[row.word] = row
        # HAMi knows only the listed chips, so one may have the names of another that we ship.
        taken = {(row.maker, name) for row in listed for name in row.resources}
        for row in self.rows:
            if row.word not in words and any((row.maker, n) in taken for n in row.resources):
                del self._rows[row.word]

    def _honoured(self, given: Json, known: set[str], place: str) -> Json:
        """HAMi passes over the keys that it does not know, and those of its other versions."""
        found = keyed(given, (*known, *_FOR_THE_PLUGIN), f"setting {place}: ", others=True)
        rest = (key for key, value in found.items() if value and key not in known)
        self.unused += (f"{place}.{key}" for key in rest if key not in _FOR_THE_PLUGIN)
        return {key: each for key, each in found.items() if key in known and each not in (None, "")}

    def _read(self, model: type[_Model], given: Any, keys: dict[str, str], place: str) -> _Model:
        found = self._honoured(_mapping(given, place), set(keys), place)
        try:
            return model(**{keys[key]: value for key, value in found.items()})
        except ValidationError as error:
            raise mistake(error, f"{place}.", {ours: key for key, ours in keys.items()}) from None


def _mapping(given: Any, place: str) -> Json:
    if not isinstance(given, dict):
        raise FormatError(f"setting {place} is {shown(given)}; it must be a mapping")
    return given
