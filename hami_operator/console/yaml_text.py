"""YAML that Helm and kubectl read as we mean it."""

import re

import yaml


class _Dumper(yaml.CSafeDumper):
    """It also quotes what only Go takes for a truth or a number, such as y, 08 and 1e5."""


_Dumper.add_implicit_resolver(
    "!go", re.compile(r"([yn]|[-+]?(0[box][\da-f_]+|[\d._]+(e[-+]?[\d_]+)?))$", re.I), None
)


def yaml_text(plain: object, sort_keys: bool = False) -> str:
    return yaml.dump(plain, Dumper=_Dumper, sort_keys=sort_keys)
