"""MetaX's shared cards, whose pods must agree in policy and class."""

from collections.abc import Iterable
from typing import Any

import orjson

from hami_operator.model.cards import WHOLE, Card, Size
from hami_operator.model.marks import badge, every
from hami_operator.model.requests import Ask, Container, Request
from hami_operator.vendors.seam import (
    Annotations,
    Bound,
    Json,
    Limits,
    Site,
    UnservableError,
    Vendor,
    chosen,
    lists_under,
    pair,
)

POLICY, POLICIES = "metax-tech.com/sgpu-qos-policy", ("best-effort", "fixed-share", "burst-share")
CLASS, ONLINE, OFFLINE = "metax-tech.com/sgpu-app-class", "online", "offline"
_LISTED = "metax-tech.com/gpu-devices-allocated"
_FIELDS = {
    "uuid": "id",
    "model": "type",
    "totalDevCount": "count",
    "totalCompute": "devcore",
    "totalVRam": "devmem",
    "numa": "numa",
    "healthy": "health",
}
_MARKS = {word: badge(number) for number, word in enumerate((*POLICIES, "", OFFLINE, ONLINE))}
_SHUNNED = {"": _MARKS[OFFLINE] + _MARKS[ONLINE], OFFLINE: _MARKS[""]}
_ANY_POLICY = sum(_MARKS[each] for each in POLICIES)


class Shared(Vendor):
    def entries(self, stored: Any, site: Site) -> Any:
        return [
            {ours: each.get(theirs) for theirs, ours in _FIELDS.items()}
            | {"index": index, "custominfo": {self.group: each.get(self.group) or None}}
            for index, each in enumerate(stored)
        ]

    def card(self, card: Card, entry: Json, site: Site) -> Card | None:
        known = super().card(card, entry, site)
        return known and known._replace(cores=card.cores or WHOLE)

    def settle(self, limits: Limits, annotations: Annotations, sizes: Iterable[Size]) -> Limits:
        chosen(annotations, POLICY, POLICIES)
        if chosen(annotations, CLASS, (ONLINE, OFFLINE)) and (limits.cards or 1) > 1:
            raise UnservableError(f"{CLASS} is for one card; remove it, or write {self.count}: 1")
        return super().settle(limits, annotations, sizes)

    def ask(self, container: Container, limits: Limits, annotations: Annotations) -> Ask:
        ask, kind = super().ask(container, limits, annotations), annotations.get(CLASS, "")
        if kind == ONLINE:
            return ask._replace(cores=0, badge=_MARKS[ONLINE], shuns=every(_MARKS[""]), rides=True)
        kind, said = kind if kind == OFFLINE else "", annotations.get(POLICY)
        policy = _MARKS[said if said in POLICIES else POLICIES[0]]
        shuns = every(_SHUNNED[kind] + _ANY_POLICY - policy)
        return ask._replace(badge=_MARKS[kind] + policy, shuns=shuns, avoids=every(_MARKS[ONLINE]))

    def annotate(self, request: Request, annotations: Annotations) -> dict[str, str]:
        return {} if annotations.get(POLICY) or request.asks[0].rides else {POLICY: POLICIES[0]}

    def extras(self, bound: Bound) -> dict[str, str]:
        shares = {grant.container.position: grant.shares for grant in bound.allocation}
        listed = [
            [
                {"uuid": each.card, "compute": each.cores, "vRam": each.memory}
                for each in shares.get(at, ())
            ]
            for at in range(bound.containers)
        ]
        return super().extras(bound) | {_LISTED: orjson.dumps(listed).decode()}


SHARED = Shared(
    word="Metax-SGPU",
    maker="MetaX",
    register="metax-tech.com/node-gpu-devices",
    group="linkZone",
    count="metax-tech.com/sgpu",
    memory="metax-tech.com/vmemory",
    cores="metax-tech.com/vcore",
    memory_unit=1024,
    reads_bytes=True,
    usual_cores=WHOLE,
    **lists_under("metax-tech.com"),
    options=(POLICY, CLASS),
    companies=tuple((POLICY, each) for each in POLICIES),
    **pair("metax-sgpu"),
    patterns={"metax-tech.com/predicate-time": "{nanoseconds}"},
    coded=(_LISTED,),
)
