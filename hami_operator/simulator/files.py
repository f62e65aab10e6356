"""A trace's CSV files."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from hami_operator.formats import FormatError, shown
from hami_operator.formats.registrations import MOST_CARDS
from hami_operator.simulator.traces import MILLI, Trace, TraceNode, TracePod

_NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
_POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_DELIMITERS = ",;\t"
_HEADER_WITHIN = 20
"""Lines. A spreadsheet often has a title above its table."""
_MOST_AMOUNT = 10**12
_TOTALS = ("total", "totals", "grand total", "sum")

_AMBIGUOUS = re.compile(r"\+?[1-9]\d{0,2}[.,]\d{3}")
"""12.000 and 12,000 are each twelve in one country and twelve thousand in another."""
_WHOLE_NUMBER = re.compile(r"\+?(\d{1,15}|\d{1,3}(?:[\s']\d{3}){1,4})(?:[.,]0+)?")
_SCIENTIFIC = re.compile(r"\+?\d{1,15}([.,]\d{1,20})?e[-+]?\d{1,2}", re.I)


def read_trace(nodes: Path, pods: Path) -> Trace:
    """In file order. Raises `FormatError`, whose message names the file, the line and the fix."""
    trace = Trace(tuple(_nodes(nodes)), tuple(map(_pod, _rows(pods, _POD_COLUMNS))))
    if not trace.capacity:
        raise FormatError(f"{nodes} lists no node with a GPU")
    if not trace.pods:
        raise FormatError(f"{pods} lists no pods")
    return trace


class _Row:
    def __init__(self, place: str, cells: dict[str, str]) -> None:
        self.place, self.cells = place, cells

    def name(self, column: str) -> str:
        if not self.cells[column]:
            raise FormatError(f"{self.place}: {column} is empty; give the row a name")
        if self.cells[column].lower().rstrip(":") in _TOTALS:
            raise FormatError(f"{self.place} looks like a row of totals; delete it")
        return self.cells[column]

    def number(self, column: str, least: int = 0, most: int = _MOST_AMOUNT) -> int:
        value = _whole(self.cells[column])
        if value is not None and least <= value <= most:
            return value
        span = f"from {least} " + ("up" if most == _MOST_AMOUNT else f"to {most}")
        raise FormatError(
            f"{self.place}: {column} is {shown(self.cells[column])}; "
            f"write a whole number {span}, in digits alone"
        )


def _whole(text: str) -> int | None:
    if _SCIENTIFIC.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        return int(number) if number == int(number) else None
    found = _WHOLE_NUMBER.fullmatch(text)
    return int(re.sub(r"\D", "", found[1])) if found and not _AMBIGUOUS.fullmatch(text) else None


def _nodes(file: Path) -> Iterator[TraceNode]:
    seen = set()
    for row in _rows(file, _NODE_COLUMNS):
        if (name := row.name("sn")) in seen:
            raise FormatError(f"{row.place}: node {shown(name)} is listed twice")
        seen.add(name)
        cpu, ram = row.number("cpu_milli"), row.number("memory_mib")
        gpus = row.number("gpu", most=MOST_CARDS)
        yield TraceNode(name, cpu, ram, gpus, row.cells["model"].upper())


def _pod(row: _Row) -> TracePod:
    name, gpus = row.name("name"), row.number("num_gpu", most=MOST_CARDS)
    milli = row.number("gpu_milli", 1, MILLI) if gpus else 0
    models = {model.strip() for model in row.cells.get("gpu_spec", "").upper().split("|")}
    cpu, ram = row.number("cpu_milli"), row.number("memory_mib")
    return TracePod(name, cpu, ram, gpus, milli, tuple(sorted(models - {""})) if gpus else ())


def _rows(file: Path, columns: Sequence[str]) -> Iterator[_Row]:
    try:
        lines = io.StringIO(file.read_text("utf-8-sig")).readlines()
        start, delimiter, header = _header(file, lines, columns)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
        for record in reader:
            cells = [cell.strip() for cell in record]
            if not any(cells):
                continue
            place = f"{file}, line {start + reader.line_num}"
            if any(cells[len(header) :]):
                raise FormatError(f"{place} has {len(cells)} cells for {len(header)} columns")
            yield _Row(place, dict(zip(header, cells + [""] * len(header), strict=False)))
    except UnicodeDecodeError:
        raise FormatError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from None
    except (OSError, csv.Error) as error:
        raise FormatError(f"cannot read {file}: {error}") from None


def _header(file: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter and its columns."""
    readings = (
        (number, delimiter, list(map(_column, next(csv.reader([line], delimiter=delimiter)))))
        for number, line in enumerate(lines[:_HEADER_WITHIN], 1)
        for delimiter in _DELIMITERS
    )
    best = max(readings, key=lambda each: len(set(each[2]) & set(columns)), default=(0, "", []))
    header = best[2]
    if missing := [column for column in columns if column not in header]:
        raise FormatError(
            f"{file} has no column {', '.join(missing)}; it needs a header with "
            f"{', '.join(columns)}, parted by commas, semicolons or tabs"
        )
    if twice := [column for column in (*columns, "gpu_spec") if header.count(column) > 1]:
        raise FormatError(f"{file} has column {twice[0]} twice; remove one")
    return best


def _column(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", cell.lower()))
