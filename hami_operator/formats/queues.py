"""A GpuQueue object. Its schema in the manifests has refused what cannot be read."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hami_operator.formats import Json
from hami_operator.formats.choices import read_model
from hami_operator.formats.selectors import read_selector
from hami_operator.model.accounts import AMOUNTS, Account, Balance
from hami_operator.model.parts import CARD, in_cards
from hami_operator.model.queues import Entry, Queue
from hami_operator.vendors import DEFAULT, SHIPPED, Vendors

GROUP, VERSION, PLURAL = "hami.io", "v1alpha1", "gpuqueues"
MOST_NAMESPACES, MOST_PROBLEMS = 100, 8
"""In a status."""


def read_queue(body: Json, vendors: Vendors = SHIPPED) -> Queue:
    metadata, spec = body["metadata"], body.get("spec") or {}
    return Queue(
        metadata["name"],
        tuple(spec.get("namespaces") or ()),
        read_selector(spec.get("namespaceSelector")),
        spec.get("parent") or "",
        spec.get("weight", 1),
        tuple(_entry(each, vendors) for each in spec.get("cards") or ()),
        metadata.get("creationTimestamp") or "",
    )


def _entry(body: Json, vendors: Vendors) -> Entry:
    model, limit = read_model(body.get("model") or ""), body.get("limit")
    return Entry(
        model,
        round(body.get("guaranteed", 0) * CARD),
        None if limit is None else round(limit * CARD),
        tuple(_named_vendors(model, vendors)),
    )


def _named_vendors(model: str, vendors: Vendors) -> Iterator[tuple[str, str]]:
    """A maker, a row's word or its count names all its cards, and with more after it, some."""
    words = _words(model.removeprefix("="))
    for row in vendors if words else ():
        company = row.count.partition(".")[0]
        names = row.maker, row.word, row.count, company, f"{company} {row.maker}"
        for name in dict.fromkeys(map(_words, names)):
            rest = " ".join(words[len(name) :])
            # The default vendor's name is part of most of its models, and is matched as that.
            if words[: len(name)] == name and not (rest and row.is_default):
                yield row.key, "=" + rest if rest and model.startswith("=") else rest


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s_-]+", text.lower()))


def vendor_word(key: str) -> str:
    """As a status names the vendor."""
    return key or DEFAULT.word


class Stored(NamedTuple):
    """What a queue's object holds besides its spec."""

    uid: str
    generation: int
    status: Json
    """Without its conditions' times, so that it compares with what `status_of` makes."""
    since: dict[tuple[str, str], str]
    """Those times, by type and status."""


def read_stored(body: Json) -> Stored:
    metadata, status = body["metadata"], body.get("status") or {}
    conditions = [dict(each) for each in status.get("conditions") or ()]
    since = {(each["type"], each["status"]): each.pop("lastTransitionTime") for each in conditions}
    status = status | {"conditions": conditions}
    return Stored(metadata["uid"], metadata["generation"], status, since)


def status_of(account: Account, generation: int) -> Json:
    vendors, problems = account.vendors, account.problems[:MOST_PROBLEMS]
    totals = {vendor: account.totals(vendor) for vendor in vendors}
    valid = "True", "Valid", "All of the spec has effect."
    met = "True", "NothingOwed", "No waiting pod is owed cards."
    if problems:
        valid = "False", problems[0].reason, " ".join(each.message for each in problems)
    owed = [
        f"{in_cards(unmet)} of the guaranteed {f'{vendor_word(vendor)} ' * any(vendors)}cards"
        for vendor in vendors
        if (unmet := totals[vendor]["unmet"])
    ]
    if owed:
        message = (
            f"Waiting pods are owed {' and '.join(owed)}. "
            "If that lasts, `kubectl hami why` in their namespace gives the cause."
        )
        met = "False", "PodsWaiting", message
    return {
        "namespaces": list(account.namespaces[:MOST_NAMESPACES]),
        "waitingPods": account.waiting_pods,
        "vendor": vendor_word(vendors[0]),
        **{name: _cards(totals[vendors[0]][name]) for name in AMOUNTS},
        "cards": [_balance(each) for each in account.balances],
        "conditions": [
            dict(zip(("type", "status", "reason", "message"), each, strict=True))
            | {"observedGeneration": generation}
            for each in (("Valid", *valid), ("GuaranteeMet", *met))
        ],
    }


def _balance(balance: Balance) -> Json:
    model, limit = balance.pool.entry.model, balance.limit
    return {
        **({"model": model} if model else {}),
        **({"vendor": vendor_word(balance.pool.vendor)} if balance.pool.models else {}),
        "models": sorted(each.name for each in balance.pool.models),
        **({} if limit is None else {"limit": _cards(limit)}),
        **{name: _cards(getattr(balance, name)) for name in AMOUNTS},
    }


def _cards(amount: int) -> float:
    return round(amount / CARD, 3)


def answers_spec(stored: Stored, status: Json) -> bool:
    """Whether the stored status already says the same of the spec, whatever its figures."""
    return status["conditions"][0] in stored.status["conditions"]


def status_patch(stored: Stored, status: Json, now: str) -> Json:
    """A merge patch, which does not land on another queue of the same name."""
    conditions = [
        each | {"lastTransitionTime": stored.since.get((each["type"], each["status"]), now)}
        for each in status["conditions"]
    ]
    return {"metadata": {"uid": stored.uid}, "status": status | {"conditions": conditions}}
