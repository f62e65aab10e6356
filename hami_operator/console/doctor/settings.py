"""What in the agent's settings has no effect, which no one agent can know."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from hami_operator.console import client as api
from hami_operator.console.doctor.nodes import annotation, name_of, ours
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import AGENT, Installation
from hami_operator.console.text import some
from hami_operator.documents import read_mapping
from hami_operator.formats import FormatError, Json, names
from hami_operator.formats.choices import comma_list
from hami_operator.formats.selectors import read_labels

_FILE = "agent.yaml"


class Excluding(Protocol):
    @property
    def excluded_cards(self) -> Sequence[str]: ...


class Entry(Excluding, Protocol):
    @property
    def title(self) -> str: ...

    @property
    def sets_excluded_cards(self) -> bool: ...

    def applies(self, node: str, labels: Mapping[str, str]) -> bool: ...


class Settings(Excluding, Protocol):
    @property
    def entries(self) -> Sequence[Entry]:
        """The last that applies wins."""


def agent_settings(read: Callable[[Json], Settings], site: Installation) -> Verdicts:
    """`read` is the agent's own reader."""
    stored = site.client.find(api.CONFIG_MAPS, AGENT, site.home) if site.agent else None
    if not stored:
        return
    where = "the value agent.settings" if site.release else "the ConfigMap in manifests/agent.yaml"
    content = (stored.get("data") or {}).get(_FILE, "").encode()
    try:
        settings = read(read_mapping(content, _FILE, strict=True))
    except FormatError as error:
        message = f"agents keep their old settings, and new ones cannot start: {error}"
        yield Verdict("failed", message, f"correct {where}")
        return
    troubles = list(_troubles(settings, site))
    for trouble in troubles:
        yield Verdict("warning", trouble, f"correct or remove it in {where}")
    if not troubles:
        yield Verdict("ok", "the agent's are valid, and no entry misses its nodes")


def _troubles(settings: Settings, site: Installation) -> Iterator[str]:
    entries, matched = settings.entries, set()
    # The nodes by the entry whose list of cards is in force there. None is the shared list.
    in_force: dict[int | None, list[Json]] = {}
    for body in ours(site):
        name, labels = name_of(body), read_labels(body["metadata"])
        ruling = None
        for number, entry in enumerate(entries):
            if entry.applies(name, labels):
                matched.add(number)
                ruling = number if entry.sets_excluded_cards else ruling
        if site.default_part(body).lock_free:  # HAMi's plugin does not tell.
            in_force.setdefault(ruling, []).append(body)
    for number, entry in enumerate(entries):
        if number not in matched:
            yield f"the agent's entry for {entry.title} matches no GPU node"
    for ruling, bodies in in_force.items():
        # One list may serve many nodes, so a card need be on only one of them.
        for card in (settings if ruling is None else entries[ruling]).excluded_cards:
            if all(card in comma_list(annotation(body, names.UNMATCHED_CARDS)) for body in bodies):
                yield f"the excluded card {card} is no card of {some(list(map(name_of, bodies)))}"
