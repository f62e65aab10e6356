"""What `why` and `fit` both print: a headline, then one labelled paragraph for each finding."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hami_operator.console import text
from hami_operator.console.forms import Rewrite
from hami_operator.console.moves import Move
from hami_operator.console.obstacles import Exclusion, Obstacles
from hami_operator.console.remedies import Remedy
from hami_operator.console.spots import CardShare, Holder, Spot
from hami_operator.console.text import counted, size
from hami_operator.console.why import GroupStatus

MOST_LINES = 8
_LABEL = 12
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def field(label: str, paragraphs: Iterable[str], wide: bool = True) -> Iterator[str]:
    paragraphs = list(filter(None, paragraphs))
    if not wide and len(paragraphs) > MOST_LINES + 1:
        paragraphs[MOST_LINES:] = [f"... and {len(paragraphs) - MOST_LINES:,} more (-o wide)"]
    for number, paragraph in enumerate(paragraphs):
        first = ("" if number else f"{label}:").ljust(_LABEL)
        yield from text.wrapped(paragraph, first, " " * (_LABEL + 2 * (len(paragraphs) > 1)))


def headline(subject: str, verdict: str, colour: str) -> str:
    return f"{text.paint(subject, bold=True)} {text.paint(verdict, colour)}"


def spot_words(spot: Spot) -> str:
    shares: dict[str, list[str]] = {}
    for card in spot.cards:
        name = card.uuid if card.index is None else str(card.index)
        shares.setdefault(_share(card), []).append(name)
    parts = (
        f"card{'s' * (len(cards) > 1)} {', '.join(cards)}" + (amount and f" ({amount})")
        for amount, cards in shares.items()
    )
    return f"{spot.node} {', '.join(parts)}".strip()


def _share(share: CardShare) -> str:
    if share.profile:
        return f"{share.profile} at {share.place}" if share.place else share.profile
    return _amount(share.memory_mib, share.cores)


def _amount(memory: int | None, cores: int | None) -> str:
    if memory is None:
        return f"{cores}% of the cores" if cores else ""
    return f"{size(memory)}, {cores}%" if cores else size(memory)


def holder_words(pod: Holder) -> str:
    amount = _amount(pod.memory_mib, pod.cores) if pod.memory_mib or pod.cores else ""
    amount = amount or (counted(pod.cards, "card") if pod.cards else "no GPU")
    priority = f", priority {pod.priority}" if pod.priority else ""
    state = ", idle" * pod.idle + (", overdue" if pod.overdue else ", leaving" * pod.leaving)
    return f"{pod.namespace}/{pod.name} on {pod.node} ({amount}{priority}{state})"


def move_words(move: Move) -> str:
    return (
        f"{move.namespace}/{move.name} from {spot_words(move.source)} to {spot_words(move.target)}"
    )


def reclaim_words(reclaims: Mapping[str, int]) -> Iterator[str]:
    for queue, count in sorted(reclaims.items()):
        yield f"the cards that GpuQueue {queue} has borrowed for {counted(count, 'pod')}"


def group_field(group: GroupStatus | None) -> Iterator[str]:
    if group:
        counts = f"{group.running} placed, {group.waiting} waiting, {group.missing} missing"
        yield from field("Group", [f"{group.name} needs {group.minimum} pods: {counts}"])


def obstacle_fields(found: Obstacles, message: str, wide: bool) -> Iterator[str]:
    def lines(exclusions: Sequence[Exclusion]) -> Iterator[str]:
        for each in exclusions:
            yield f"{text.some(each.places, len(each.places) if wide else 2)}: {each.cause}"

    if wide or len(found.nodes) != 1 or not message.startswith(found.nodes[0].cause):
        yield from field("Nodes", lines(found.nodes), wide)
    yield from field("Cards", lines(found.cards), wide)
    yield from field("Quota", found.quotas)
    yield from field("Standing", found.queues)
    yield from field("No reclaim", [found.no_reclaim])
    yield from field("Kept for", map(holder_words, found.kept_for), wide)
    yield from field("In the way", map(holder_words, found.in_the_way), wide)
    for number, remedy in enumerate(found.remedies):
        yield from remedy_field(remedy, "Or" if number else "Remedy")
    options = (f"{'or ' * bool(n)}{_rewrite(each)}" for n, each in enumerate(found.rewrites))
    yield from field("Would fit", options)


def remedy_field(remedy: Remedy, label: str = "Remedy") -> Iterator[str]:
    yield from field(label, [remedy.advice + ":" * bool(remedy.commands)])
    for command in remedy.commands:
        # The backslashes keep it one command for the shell.
        lines = [""]
        for word in _SHELL_WORD.findall(text.clean(command)):
            if lines[-1] and _LABEL + len(lines[-1]) + len(word) + 2 > text.width():
                lines[-1:] = [lines[-1] + "\\", "  "]
            lines[-1] += f"{word} "
        yield from (" " * _LABEL + line.rstrip() for line in lines)


def _rewrite(rewrite: Rewrite) -> str:
    def entries(values: Mapping[str, str | None]) -> str:
        return " with ".join(f'{k}: "{v}"' if v else f"no {k}" for k, v in values.items())

    parts = [f"{entries(rewrite.annotations)} in the annotations"] * bool(rewrite.annotations)
    for name, limits in rewrite.limits.items():
        also = " (and its requests, if written)" * (name in rewrite.requests)
        parts.append(f"{entries(limits)} in the limits of container {name}{also}")
    profiles = f", which gets it {' and '.join(rewrite.profiles)}" * bool(rewrite.profiles)
    return ", and ".join(parts) + profiles
