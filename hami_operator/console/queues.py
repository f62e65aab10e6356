"""Where each GpuQueue stands: by the books, or by its status for those who may not read them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from hami_operator.console.surveys import Survey
from hami_operator.formats import Json
from hami_operator.formats.queues import read_queue, status_of, vendor_word
from hami_operator.model.accounts import AMOUNTS, Account
from hami_operator.model.books import Snapshot
from hami_operator.model.queues import Queue
from hami_operator.scheduling.accounts import accounts
from hami_operator.scheduling.slices import finish

STALE = "StatusOutOfDate"


@dataclass(frozen=True)
class Cards:
    """One vendor's cards that an entry counts, or that none matches. Amounts are cards."""

    vendor: str
    """Empty for an entry that counts no card."""
    model: str
    models: list[str]
    limit: float | None
    guaranteed: float
    honoured: float
    used: float
    borrowed: float
    waiting: float
    unmet: float


@dataclass(frozen=True)
class Problem:
    reason: str
    message: str


@dataclass(frozen=True)
class Standing:
    """The amounts include those of its descendants."""

    name: str
    ancestors: list[str]
    """From the root down."""
    weight: float
    namespaces: list[str]
    cards: list[Cards]
    waiting_pods: int
    problems: list[Problem]


@dataclass(frozen=True)
class Standings:
    queues: list[Standing]
    """Each comes before its descendants."""
    missing_permissions: list[str] = field(default_factory=list)
    """For lack of these, the figures are those that the operator has last written."""


def standings(survey: Survey) -> list[Standing]:
    if survey.namespace:
        return as_written(survey.queues)
    found = finish(accounts(survey.books)).values()
    return _in_order(_counted(each, survey.books) for each in found)


def as_written(bodies: Sequence[Json]) -> list[Standing]:
    queues = list(map(read_queue, bodies))
    books = Snapshot.of(queues=queues)
    return _in_order(_stored(*pair, books) for pair in zip(queues, bodies, strict=True))


def lineage(found: Sequence[Standing], namespace: str) -> list[Standing]:
    """The namespace's queue, and then those above it."""
    by_name = {each.name: each for each in found}
    own = next((each for each in found if namespace in each.namespaces), None)
    return [own, *map(by_name.__getitem__, reversed(own.ancestors))] if own else []


def _in_order(found: Iterable[Standing]) -> list[Standing]:
    return sorted(found, key=lambda each: [*each.ancestors, each.name])


def _counted(account: Account, books: Snapshot) -> Standing:
    """As its status would be, and with the lists that a status cuts short in full."""
    found = _read(account.queue, status_of(account, 0), books)
    problems = [Problem(*each) for each in account.problems]
    return replace(found, namespaces=list(account.namespaces), problems=problems)


def _stored(queue: Queue, body: Json, books: Snapshot) -> Standing:
    return replace(_read(queue, body.get("status") or {}, books), problems=list(_problems(body)))


def _read(queue: Queue, status: Json, books: Snapshot) -> Standing:
    def cards(entry: Json) -> Cards:
        amounts = {name: entry.get(name, 0) for name in AMOUNTS}
        models = entry.get("models", [])
        # A status from before there were other vendors names none.
        vendor = entry.get("vendor", vendor_word("") if models else "")
        return Cards(vendor, entry.get("model", ""), models, entry.get("limit"), **amounts)

    return Standing(
        queue.name,
        list(books.tree.paths[queue.name][:-1]),
        queue.weight,
        status.get("namespaces") or [],
        list(map(cards, status.get("cards") or ())),
        status.get("waitingPods", 0),
        [],
    )


def _problems(body: Json) -> Iterator[Problem]:
    conditions = (body.get("status") or {}).get("conditions") or ()
    valid: Json = next((each for each in conditions if each["type"] == "Valid"), {})
    if valid.get("observedGeneration") != body["metadata"].get("generation", 1):
        yield Problem(
            STALE,
            "The operator has yet to report on its present spec. If this lasts, have "
            "kubectl hami doctor run.",
        )
    elif valid["status"] == "False":
        yield Problem(valid["reason"], valid["message"])
