"""YAML and JSON, read as kubectl reads them, and written so that it reads what we mean.

kubectl's parser is a port of libyaml, so libyaml parses here too. PyYAML's own idea of a plain
word differs from Go's (it makes 750 of `12:30`), so the values are built here, from the events.
"""

import copy
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from hami_operator.formats import FormatError, Json, shown

MOST_BYTES = 2**24
MOST_VALUES = 10**6
"""A few lines of aliases can stand for billions."""

_WORDS = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, " ~ null"))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_WHOLE = re.compile(r"[-+]?(0b[01]+|0o[0-7]+|0x[\da-f]+|(?P<octal>0[0-7]*)|[1-9]\d*)", re.I | re.A)
_REAL = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?", re.I | re.A)
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "null")}
_SURROGATES = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.I)


def read_documents(
    content: bytes, source: str, *, strict: bool = False, secret: bool = False
) -> list[Any]:
    """Every document that is not empty, as JSON's types, with no part shared between two places.

    kubectl keeps the last of two equal keys, and takes `030` for 24 and `on` for true. With
    `strict` the first is an error, and a word stays text unless JSON would write it the same way.
    Raises `FormatError`, whose message is one line. It quotes the file, unless that is `secret`.
    """
    if len(content) > MOST_BYTES:
        raise FormatError(f"{source} is larger than {MOST_BYTES // 2**20} MiB")
    text = _as_yaml(content.decode(json.detect_encoding(content), "replace"))
    if strict:  # Text copied from a web page has them, and no setting needs one.
        text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        return list(_Reader(text, strict).documents())
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.splitlines()[number : number + 1]).strip(" ")
        quoted = "" if secret or not line else f": {shown(line)}"
        raise FormatError(f"{source}, line {number + 1}: {error.problem}{quoted}") from None
    except yaml.YAMLError:
        raise FormatError(f"{source} has control characters; save it as UTF-8 text") from None
    except RecursionError:
        raise FormatError(f"{source} is nested too deeply") from None


def read_mapping(content: bytes, source: str, **how: bool) -> Json:
    """A file that is one mapping, or empty."""
    documents = read_documents(content, source, **how) or [{}]
    if len(documents) > 1:
        raise FormatError(f"{source} holds several documents; remove the `---` between them")
    if not isinstance(documents[0], dict):
        raise FormatError(f"{source} must hold `name: value` lines")
    return documents[0]


def _as_yaml(text: str) -> str:
    """Joined files have a BOM each, jq puts no `---` between values, and JSON splits an emoji."""
    text = text.replace("\n\ufeff", "\n")
    if not text.lstrip().startswith(("{", "[")):
        return text
    text = re.sub(r"(?<=[\]}])[ \t\r\n]*\n(?=[\[{])", r"\g<0>--- ", text)
    return _SURROGATES.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else "\\\\", text)


class _Reader:
    def __init__(self, text: str, strict: bool) -> None:
        self._events: Iterator[Any] = yaml.parse(text, yaml.CBaseLoader)
        self._strict = strict
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (document := self._value(event)) is not None:
                yield document

    def _value(self, event: Any) -> Any:
        before = self._values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _fault(event, "no anchor has that name; quote text that starts with *")
            value, size = self._anchors[event.anchor]
            self._count(event, size)
            return copy.deepcopy(value)
        self._count(event, 1)
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping()
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each) for each in self._members()]
        else:
            value = self._scalar(event)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _count(self, event: Any, values: int) -> None:
        self._values += values
        if self._values > MOST_VALUES:
            raise _fault(event, f"it holds more than {MOST_VALUES:,} values")

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _scalar(self, event: Any) -> Any:
        if event.tag not in _TYPED and (event.tag or event.style):
            return event.value
        value = _plain(event.value)
        if self._strict:
            is_json = value is None or json.dumps(value) == event.value.lower()
            return value if is_json else event.value
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _mapping(self) -> Json:
        mapping: Json = {}
        written: set[str] = set()
        for event in self._members():
            key, value = self._value(event), self._value(next(self._events))
            if isinstance(key, dict | list):
                raise _fault(event, "a key must be a word; is this a template?")
            key = key if isinstance(key, str) else json.dumps(key)
            if key == "<<":
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise _fault(event, "only mappings can be merged")
                    # kubectl lets a merge overwrite the keys above it, against YAML's rule.
                    kept = written if self._strict else ()
                    mapping |= {name: each for name, each in merged.items() if name not in kept}
            elif self._strict and key in written:
                raise _fault(event, f"{shown(key)} is given twice")
            else:
                mapping[key] = value
                written.add(key)
        return mapping


def _fault(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _plain(word: str) -> Any:
    """What Go makes of a word without quotes."""
    if word in _WORDS:
        return _WORDS[word]
    digits = word if word.startswith(("_", "._")) else word.replace("_", "")
    if len(digits) < 30 and (found := _WHOLE.fullmatch(digits)):
        return int(digits, 8 if found["octal"] else 0)
    if _REAL.fullmatch(digits) and math.isfinite(real := float(digits)):
        return real
    return word


class _Dumper(yaml.CSafeDumper):
    """It also quotes what only Go takes for a truth or a number, such as y, 08 and 1e5."""


_Dumper.add_implicit_resolver(
    "!go", re.compile(r"([yn]|[-+]?(0_*[box][\da-f_]+|[\d._]+(e[-+_]*[\d_]+)?))$", re.I), None
)


ParseError = yaml.YAMLError
"""What the libraries that read YAML for themselves raise."""


def yaml_text(plain: object, sort_keys: bool = False) -> str:
    return yaml.dump(plain, Dumper=_Dumper, sort_keys=sort_keys)
