"""Our own settings for the table of vendors, and the rules that any table must keep."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hami_operator.formats import FormatError, Json, names, shown
from hami_operator.formats.choices import suggestion
from hami_operator.model.cards import WHOLE
from hami_operator.setting_values import Values, is_subdomain, keyed
from hami_operator.vendors import SHIPPED, Vendor
from hami_operator.vendors.seam import MUTEX, lists_of, pair

MOST_ROWS = 64
"""Each pod that is created or changed is compared with every row's names."""

_NAME = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_LONGEST_WORD = 40
"""It is a part of annotations' names, which have at most 63 characters."""
_FIELDS = ("node", "indexes", "cores", "memory", "seconds", "nanoseconds")


def _word(text: str) -> str:
    if not (_NAME.fullmatch(text) and len(text) <= _LONGEST_WORD):
        raise ValueError(f"write up to {_LONGEST_WORD} letters and digits, with - . or _ between")
    return text


def _key(text: str) -> str:
    domain, slash, name = text.rpartition("/")
    if text and not (_NAME.fullmatch(name) and (not slash or is_subdomain(domain))):
        raise ValueError("write an annotation's name, such as example.com/cards")
    return text


def _resource(text: str) -> str:
    domain, _, name = text.rpartition("/")
    reserved = domain.endswith("kubernetes.io") or domain.startswith("requests.")
    if text and (reserved or not (_NAME.fullmatch(name) and is_subdomain(domain))):
        raise ValueError("write an extended resource's name, such as example.com/gpu")
    return text


def _runtime_class(text: str) -> str:
    if text and not is_subdomain(text):
        raise ValueError("write a RuntimeClass's name")
    return text


def _pattern(*fields: str) -> AfterValidator:
    def check(text: str) -> str:
        if re.search("[{}]", re.sub(rf"\{{({'|'.join(fields)})\}}", "", text)):
            raise ValueError(f"only {', '.join(fields)} may stand in braces")
        return text

    return AfterValidator(check)


Word = Annotated[str, AfterValidator(_word)]
Key = Annotated[str, AfterValidator(_key)]
Resource = Annotated[str, AfterValidator(_resource)]
RuntimeClass = Annotated[str, AfterValidator(_runtime_class)]
_Variable = Annotated[str, Field(pattern=r"^([A-Za-z_][A-Za-z0-9_]*)?$")]


class Columns(Values):
    """An entry of `extra_vendors`. `Vendor` says what each means."""

    word: Word
    maker: str = Field("", max_length=_LONGEST_WORD, pattern=r"^[\w .-]*$")
    count: Annotated[Resource, Field(min_length=1)]
    memory: Resource = ""
    cores: Resource = ""
    memory_unit: int = Field(1, ge=1, le=2**20)
    usual_cores: int = Field(0, ge=0, le=WHOLE)
    several_are_whole: bool = False
    only_one: bool = False
    registration: Key = Field("", alias="register")  # A model has a method of that name.
    card_name: Annotated[str, Field(pattern=r"^[\w.{}-]*$"), _pattern("node", "index")] = ""
    slots: int = Field(1, ge=1, le=1000)
    has_stock_plugin: bool = False
    use_models: Key = ""
    ban_models: Key = ""
    use_uuids: Key = ""
    ban_uuids: Key = ""
    name_variable: _Variable = ""
    hiding_variable: _Variable = ""
    runtime_class: RuntimeClass = ""
    allocated: Key = ""
    to_allocate: Key = ""
    patterns: dict[Annotated[Key, Field(min_length=1)], Annotated[str, _pattern(*_FIELDS)]] = Field(
        {}, max_length=8
    )
    flags: tuple[Annotated[Key, Field(min_length=1)], ...] = Field((), max_length=4)
    lock: Literal["hami.io/mutex.lock", ""] = MUTEX  # type: ignore[assignment]

    @model_validator(mode="before")
    @classmethod
    def _spelled(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        return keyed(given, known, "extra_vendors: ") if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        by_capacity, sharing = self.card_name, (self.memory, self.cores, self.slots > 1)
        for is_wrong, fix in (
            (self.cores and not self.memory, "cores need memory; add that resource"),
            (self.memory_unit > 1 and not self.memory, "memory_unit needs memory"),
            (by_capacity and self.registration, "give either card_name or register"),
            (
                by_capacity and not ("{node}" in by_capacity and "{index}" in by_capacity),
                "card_name needs both {node} and {index}",
            ),
            (self.slots > 1 and not by_capacity, "a registration has its own slots; remove them"),
            (
                by_capacity and any(sharing) and not all(sharing),
                "to share cards named by card_name, give memory, cores and slots above 1",
            ),
        ):
            if is_wrong:
                raise FormatError(f"extra_vendors: {self.word}: {fix}")
        return self

    @property
    def row(self) -> Vendor:
        register = "" if self.card_name else f"hami.io/node-{self.word}-register"
        usual = {"maker": self.word, "register": register, **lists_of(self.word), **pair(self.word)}
        given = self.model_dump(by_alias=True, exclude_unset=True)
        # An allocation may lack a string to allocate, and an empty lock is none.
        kept = {key: each for key, each in given.items() if each or key in ("to_allocate", "lock")}
        columns: Json = usual | kept
        return Vendor(**columns)


def served(
    configured: Iterable[Vendor], extra: Sequence[Columns], ignored: Collection[str]
) -> list[Vendor]:
    rows, added = list(configured), [each.row for each in extra]
    for row in added:
        if row.word.lower() in (each.word.lower() for each in (*SHIPPED, *rows)):
            raise FormatError(f"extra_vendors: there is a vendor {row.word}; choose another word")
    rows += added
    known = dict.fromkeys(n for row in rows if not row.is_default for n in (row.maker, row.word))
    for name in ignored:
        if _letters(name) not in map(_letters, known):
            advice = suggestion(name, known)
            raise FormatError(f"ignored_vendors: {shown(name)} cannot be ignored; {advice}")
    left_out = set(map(_letters, ignored))
    kept = [row for row in rows if left_out.isdisjoint(map(_letters, (row.maker, row.word)))]
    check_table(kept)
    return kept


def check_table(rows: Sequence[Vendor]) -> None:
    if len(rows) > MOST_ROWS:
        raise FormatError(
            f"for vendors: there are {len(rows)} kinds of card, and the limit is {MOST_ROWS}; "
            "name those that you do not have in ignored_vendors"
        )
    owners = {("annotation", key): "the operator" for key in (*names.guarded(()), names.WAKE)}
    for row in rows:
        strings = filter(None, (row.register, row.allocated, row.to_allocate))
        for what, name in (
            ("word", row.word.lower()),
            *(("resource", each) for each in row.resources),
            *(("annotation", each) for each in strings),
            *([("card_name", row.card_name)] if row.card_name else ()),
        ):
            if owner := owners.get((what, name)):
                raise _clash(what, name, owner, row)
            owners[what, name] = row.word
    # Several rows may have the same extras, such as predicate-time.
    for row in rows:
        for name in (*row.patterns, *row.flags, *row.choice_keys):
            if owner := owners.get(("annotation", name)):
                raise _clash("annotation", name, owner, row)


def _clash(what: str, name: str, owner: str, row: Vendor) -> FormatError:
    whose = f"twice to {owner}" if owner == row.word else f"to both {owner} and {row.word}"
    return FormatError(f"for vendors: the {what} {name} is given {whose}; change one of them")


def _letters(name: str) -> str:
    return name.lower().replace(" ", "")
