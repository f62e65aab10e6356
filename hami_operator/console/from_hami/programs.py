"""What one of HAMi's containers is told: its flags, its variables and its files."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from hami_operator.console.installation import pod_spec
from hami_operator.documents import read_mapping
from hami_operator.formats import FormatError, Json

_FROM_ELSEWHERE = "$(...)"


class Program:
    """Each option is taken once, so those left at the end are the ones nobody knew."""

    def __init__(self, workload: Json, container: Json, config_maps: Mapping[str, Json]) -> None:
        self.container, self._config_maps = container, config_maps
        self._volumes = {each["name"]: each for each in pod_spec(workload).get("volumes", ())}
        self.options = _variables(container) | _flags(container)
        """`--flag` or `VARIABLE`, with its value."""

    @classmethod
    def find(cls, workload: Json, command: str, maps: Mapping[str, Json]) -> "Program | None":
        for container in pod_spec(workload).get("containers", ()):
            if PurePosixPath((container.get("command") or [""])[0]).name == command:
                return cls(workload, container, maps)
        return None

    def take(self, *options: str) -> str | None:
        """The value of the first that is given. One that only the kubelet can fill in is left."""
        given = [
            self.options.pop(each)
            for each in options
            if each in self.options and not is_indirect(self.options[each])
        ]
        return given[0] if given else None

    def host_path(self, path: str) -> str | None:
        for mount in self.container.get("volumeMounts", ()):
            if PurePosixPath(mount["mountPath"]) == PurePosixPath(path):
                found = self._volumes[mount["name"]].get("hostPath", {}).get("path")
                return found and str(PurePosixPath(found))
        return None

    def file(self, path: str) -> str | None:
        """Its text, if it comes from a ConfigMap."""
        for mount in self.container.get("volumeMounts", ()):
            source = self._volumes[mount["name"]].get("configMap")
            if source and PurePosixPath(path).is_relative_to(mount["mountPath"]):
                inside = PurePosixPath(path).relative_to(mount["mountPath"])
                name = str(mount.get("subPath", "") / inside)
                keys = {item["path"]: item["key"] for item in source.get("items", ())}
                return self._config_maps.get(source["name"], {}).get(keys.get(name, name))
        return None

    def document(self, path: str) -> Json:
        """A YAML file without which HAMi does not start."""
        if (text := self.file(path)) is None:
            raise FormatError(
                f"container {self.container['name']} reads {path}, which is in no ConfigMap; "
                "bring that back with helm upgrade, or carry its settings over by hand"
            )
        return read_mapping(text.encode(), f"HAMi's {path}")


def is_indirect(value: str) -> bool:
    return "$(" in value


def is_true(text: str | None) -> bool:
    """As Go reads it."""
    return (text or "").lower() in ("1", "t", "true")


def pairs(text: str | None) -> dict[str, str]:
    """From `a=1,b=2`."""
    parts = (each.partition("=") for each in (text or "").split(",") if each.strip())
    return {key.strip(): value.strip() for key, _, value in parts}


def _variables(container: Json) -> dict[str, str]:
    found = {
        each["name"]: _FROM_ELSEWHERE if "valueFrom" in each else each.get("value", "")
        for each in container.get("env") or ()
    }
    return found | ({"envFrom": _FROM_ELSEWHERE} if container.get("envFrom") else {})


def _flags(container: Json) -> dict[str, str]:
    """The last of two wins. A flag with no value is true."""
    flags, open_flag = {}, ""
    for word in [*container.get("command", ())[1:], *container.get("args", ())]:
        if word.startswith("-"):
            name, sign, value = word.lstrip("-").partition("=")
            flags[f"--{name}"] = value if sign else "true"
            open_flag = "" if sign else f"--{name}"
        else:
            flags[open_flag or word], open_flag = word, ""
    return flags
