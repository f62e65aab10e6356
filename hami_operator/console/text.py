"""Plain columns, as kubectl prints them. Rich takes seconds over the rows of a large cluster."""

import math
import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import click

GIB = 1024


class Styled(str):
    """Our own text with colours in it. All other text loses its control characters."""

    __slots__ = ()


def clean(value: object) -> str:
    if isinstance(value, Styled):
        return value
    if (text := str(value)).isprintable():
        return text
    return "".join(each if each.isprintable() else " " for each in text)


def paint(text: object, colour: str | None = None, bold: bool | None = None) -> Styled:
    return Styled(click.style(clean(text), colour, bold=bold))


def heading(title: str) -> Styled:
    return paint(f"== {title}", "cyan", bold=True)


def width() -> int:
    return max(40, min(shutil.get_terminal_size().columns, 120))


def wrapped(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Names and commands stay whole, so that they can be copied."""
    indent = " " * len(click.unstyle(first))
    lines = textwrap.wrap(
        clean(text),
        width(),
        initial_indent=indent,
        subsequent_indent=indent if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    ) or [indent]
    return [first + lines[0][len(indent) :], *lines[1:]]


def table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    cells = [[clean(cell) for cell in row] for row in (header, *rows) if row]
    sizes = [[len(click.unstyle(c) if isinstance(c, Styled) else c) for c in row] for row in cells]
    widths = [max(column) + 2 for column in zip(*sizes, strict=True)]
    lines = [
        indent
        + "".join(c + " " * (w - s) for c, s, w in zip(row, size, widths, strict=True)).rstrip()
        for row, size in zip(cells, sizes, strict=True)
    ]
    return [click.style(lines[0], bold=True), *lines[1:]] if header else lines


def bar(used: float, total: float, label: str, cells: int = 10) -> Styled:
    """Empty only if nothing is used, and full only if nothing is left."""
    part = used / total if total else float(used > 0)
    filled = cells if part >= 1 else min(cells - 1, max(round(part * cells), int(part > 0)))
    colour = "red" if part >= 1 else "yellow" if part >= 0.8 else "green"
    return Styled(f"{paint('█' * filled, colour)}{'░' * (cells - filled)} {label}")


def size(mebibytes: int) -> str:
    """Exact, and as `hami.io/gpu-memory` takes it."""
    return f"{mebibytes // GIB}Gi" if mebibytes and not mebibytes % GIB else f"{mebibytes}Mi"


def sizes(used: int, total: int) -> str:
    """Rounded, for a bar's label."""
    unit, name = (GIB * GIB, "Ti") if total >= 10 * GIB * GIB else (GIB, "Gi")
    return "/".join(f"{each / unit:.1f}".removesuffix(".0") for each in (used, total)) + name


def rounded(mebibytes: int) -> str:
    """For a sum, which nobody copies into a request."""
    return size(mebibytes) if mebibytes < GIB else sizes(mebibytes, mebibytes).partition("/")[2]


def percent(used: float, total: float) -> str:
    """100% only if nothing is left."""
    return f"{math.floor(100 * used / total)}%" if total else "-"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(names: Sequence[str], most: int = 3) -> str:
    if len(names) <= most + 1:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most:,} more"


def age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(0, seconds):.0f}s"


def natural(name: str) -> list[str]:
    """A sort key that puts node-2 before node-10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def sections(*parts: Iterable[str]) -> Iterator[str]:
    """The parts that have any lines, with an empty line between them."""
    for number, lines in enumerate(filter(None, map(list, parts))):
        yield from ["", *lines] if number else lines
