"""Huawei's Ascend chips: a row for each, shared by template or by a soft split."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import orjson

from hami_operator.model.cards import Card, Size, Wiring
from hami_operator.model.requests import Bond
from hami_operator.vendors.seam import (
    Annotations,
    Bound,
    Json,
    Limits,
    Site,
    UnservableError,
    Vendor,
    chosen,
    lists_of,
    pair,
)

MODE, SOFT, TEMPLATE = "huawei.com/vnpu-mode", "hami-core", "template"
ALLOWS_SOFT = "hami-vnpu-core"
VISIBLE_DEVICES_ENV = "ASCEND_VISIBLE_DEVICES"
_VARIABLES = (
    *(VISIBLE_DEVICES_ENV, "ASCEND_VNPU_SPECS"),
    *("NPU_MEM_QUOTA", "NPU_PRIORITY", "NPU_GLOBAL_SHM_PATH", "NPU_LOCAL_SHM_PATH"),
)
_IN_MODULES = "Ascend910C"


@dataclass(frozen=True, eq=False, kw_only=True)
class Ascend(Vendor):
    capacity: int
    """In MiB. A request for up to this much gets the whole card, which may have less."""
    soft_by_default: bool = False
    """For a node that does not say whether it allows soft splits."""
    in_pairs: bool = False

    def card(self, card: Card, entry: Json, site: Site) -> Card | None:
        said = site.annotations.get(ALLOWS_SOFT)
        soft = self.soft_by_default if said is None else said == "true"
        return super().card(card._replace(mode=SOFT if soft else TEMPLATE), entry, site)

    def settle(self, limits: Limits, annotations: Annotations, sizes: Iterable[Size]) -> Limits:
        cards, whole = limits.cards or 1, self.ladder[-1].memory
        if self.in_pairs and cards % 2 and cards > 1:
            raise UnservableError(
                f"{self.count} is {cards}, and these chips come in pairs; write an even count"
            )
        memory = limits.memory or whole
        if memory > self.capacity:
            raise UnservableError(
                f"{self.memory} is {memory} MiB, and a card has {self.capacity}; ask for less"
            )
        if not self.modes_asked(annotations):
            memory = self.rung(memory).memory
            if limits.cores:
                raise UnservableError(
                    f"{self.cores} needs a soft split; add the annotation {MODE}: {SOFT}"
                )
            if memory != whole and (cards > 1 or self.in_pairs):
                raise UnservableError(
                    f"a template is part of one card, and the container gets {max(2, cards)}; "
                    f"remove {self.memory}, or add the annotation {MODE}: {SOFT}"
                )
        return Limits(max(cards, 2 * self.in_pairs), min(memory, whole), None, limits.cores)

    def modes_asked(self, annotations: Annotations) -> tuple[str, ...]:
        return (SOFT,) if chosen(annotations, MODE, (SOFT, TEMPLATE)) == SOFT else ()

    def extras(self, bound: Bound) -> dict[str, str]:
        listed = []
        for share in (share for grant in bound.allocation for share in grant.shares):
            template = "" if bound.request.selector.modes else self.rung(share.memory).name
            entry = {
                "UUID": share.card,
                "temp": template,
                "memory": share.memory,
                "core": share.cores,
            }
            listed.append({key: value for key, value in entry.items() if value})
        return super().extras(bound) | {self.coded[0]: orjson.dumps(listed).decode()}


def chip(word: str, whole: int, templates: Mapping[str, int], capacity: int = 0) -> Ascend:
    steps = sorted((Size(*each) for each in templates.items()), key=lambda size: size.memory)
    return Ascend(
        word=word,
        maker="Ascend",
        register=f"hami.io/node-register-{word}",
        has_stock_plugin=True,
        wiring=Wiring.MODULES if word == _IN_MODULES else Wiring.ANY,
        in_pairs=word == _IN_MODULES,
        group="NetworkID" if "910" in word else "",
        count=f"huawei.com/{word}",
        memory=f"huawei.com/{word}-memory",
        cores=f"huawei.com/{word}-core",
        ladder=(*(size for size in steps if size.memory < whole), Size("", whole)),
        capacity=max(capacity, whole),
        # The plugin looks a container's template up by its card.
        bond=Bond.ALIKE,
        variables=_VARIABLES,
        **lists_of(word),
        options=(MODE,),
        **pair(word),
        patterns={"predicate-time": "{seconds}"},
        coded=(f"huawei.com/{word}",),
    )


_OF_64 = {"vir05_1c_16g": 16384, "vir10_3c_32g": 32768}
CHIPS = (
    chip("Ascend910A", 32768, {"vir02": 2184, "vir04": 4369, "vir08": 8738, "vir16": 17476}),
    chip("Ascend910B2", 65536, {"vir03_1c_8g": 8192, "vir06_1c_16g": 16384, "vir12_3c_32g": 32768}),
    chip("Ascend910B3", 65536, _OF_64),
    chip("Ascend910B4-1", 65536, _OF_64),
    chip("Ascend910B4", 32768, {"vir05_1c_8g": 8192, "vir10_3c_16g": 16384}),
    chip("Ascend910C", 65536, _OF_64),
    chip("Ascend310P", 21527, {"vir01": 3072, "vir02": 6144, "vir04": 12288}, capacity=24576),
)
