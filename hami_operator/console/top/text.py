"""`top` for people."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hami_operator.console import text, units
from hami_operator.console.top.advice import Advice
from hami_operator.console.top.report import Figures, PodUse, Top, Totals, VendorTotals
from hami_operator.formats import names
from hami_operator.vendors import Vendor, Vendors

MOST_PODS, MOST_ROWS = 30, 10
_FIGURES = ("MEMORY", "CORES")


def render(report: Top, vendors: Vendors, namespace: str, in_full: bool) -> Iterator[str]:
    """`namespace` is the only one in the report, if any."""
    if not report.pods:
        where = f" in namespace {namespace}" if namespace else ""
        return iter([f"No pod holds a card{where}."])
    most = None if in_full else MOST_ROWS

    def tables(vendor: str, totals: Top | VendorTotals) -> list[Iterator[str]]:
        pods = [pod for pod in report.pods if pod.vendor == vendor]
        title = units.title(vendors[vendor]) if report.vendors else ""
        return [
            _pods(pods, namespace, title, in_full),
            _totals("NAMESPACE", totals.namespaces, most),
            _totals("QUEUE", totals.queues, most),
        ]

    return text.sections(
        *tables("", report),
        _enough(report.pods, namespace, most),
        *(part for each in report.vendors for part in tables(each.vendor, each)),
        _notes(report, vendors.default),
    )


def _name(pod: PodUse, namespace: str) -> str:
    return pod.name if namespace else f"{pod.namespace}/{pod.name}"


def _pods(pods: Sequence[PodUse], namespace: str, title: str, in_full: bool) -> Iterator[str]:
    if not pods:
        return
    if title:
        yield text.heading(title)
    is_cut = any(each.instances for each in pods)
    shown, extra = (pods, ("NODE", "WATCHED")) if in_full else (pods[:MOST_PODS], ())
    rows = (
        (
            _name(each, namespace),
            each.cards,
            *[_instances(each)] * is_cut,
            *_figures(each.memory_mib, each.cores),
            _state(each),
            *((each.node, text.age(each.watched_seconds)) if in_full else ()),
        )
        for each in shown
    )
    yield "Memory and cores are given as now/peak/share."
    yield from text.table(("POD", "CARDS", *["PROFILE"] * is_cut, *_FIGURES, "STATE", *extra), rows)
    yield from _rest(len(pods) - len(shown), "pod")


def _instances(pod: PodUse) -> str:
    counts = Counter(pod.instances).items()
    return ",".join(f"{name} x{n}" if n > 1 else name for name, n in counts) or "-"


def _figures(memory: Figures, cores: Figures) -> tuple[str, str]:
    def joined(figures: Figures, unit: int, digits: int) -> str:
        amounts = figures.used, figures.peak, figures.allocated
        return "/".join(
            "?" if each is None else f"{each / unit:.{digits}f}".removesuffix(".0")
            for each in amounts
        )

    if memory.allocated is None and cores.allocated == 0:
        return "-", "?"
    if memory.allocated == 0 and memory.used is None:
        return "?", "?"  # The vendor's own plugin has picked its cards.
    return (
        "-" if memory.allocated is None else f"{joined(memory, text.GIB, 1)}Gi",
        "-" if cores.allocated is None else f"{joined(cores, 1, 0)}%",
    )


def _state(pod: PodUse) -> str:
    if pod.idle_seconds is None:
        return pod.state
    return text.paint(f"idle {text.age(pod.idle_seconds)}{', evictable' * pod.evictable}", "yellow")


def _totals(title: str, totals: Sequence[Totals], most: int | None) -> Iterator[str]:
    if not (shown := totals[:most]):
        return
    rows = (
        (
            *(each.name, each.pods, each.pods_idle, each.pods_unknown),
            *_figures(each.memory_mib, each.cores),
            text.rounded(each.memory_spare_mib) if each.memory_spare_mib else "-",
        )
        for each in shown
    )
    yield from text.table((title, "PODS", "IDLE", "UNKNOWN", *_FIGURES, "SPARE"), rows)
    yield from _rest(len(totals) - len(shown), title.lower())


def _enough(pods: Sequence[PodUse], namespace: str, most: int | None) -> Iterator[str]:
    # The pods of one workload have the very same advice.
    workloads: dict[int, tuple[Advice, list[PodUse]]] = {}
    for pod in pods:
        if pod.enough:
            workloads.setdefault(id(pod.enough), (pod.enough, []))[1].append(pod)
    found = sorted(workloads.values(), key=lambda w: -sum(pod.memory_spare_mib for pod in w[1]))
    if found:
        yield text.paint("WOULD HAVE SUFFICED", bold=True)
    for advice, (first, *others) in found[:most]:
        alike = f" and {len(others):,} like it" if others else ""
        yield f"{_name(first, namespace)}{alike}, watched for {text.age(advice.watched_seconds)}"
        if advice.profiles:
            yield f"  # This gets it {' or '.join(advice.profiles)}"
        places = {f"the limits of container {name}": each for name, each in advice.limits.items()}
        for place, entries in ({"its annotations": advice.annotations} | places).items():
            if entries:
                yield f"  # In {place}"
            for key, value in entries.items():
                # An annotation has to be a string.
                yield f'  {key}: "{value}"' if key == names.ASK_CORES else f"  {key}: {value}"
    yield from _rest(len(found) - len(found[:most]), "workload")


def _rest(count: int, noun: str) -> Iterator[str]:
    if count:
        yield f"... and {text.counted(count, f'more {noun}')}; -o wide shows all"


def _notes(report: Top, default: Vendor) -> Iterator[str]:
    unheard = {each.node for each in report.pods if not (each.vendor or each.instances)}
    unheard -= {each.node for each in report.pods if each.memory_mib.used is not None}
    if unheard:
        yield from text.wrapped(
            f"No figures from {text.some(sorted(unheard, key=text.natural))}. They come from our "
            "agent, on the nodes that run it, within about a minute of a pod's start."
        )
    if any(each.instances and each.memory_mib.used is None for each in report.pods):
        yield "The use of MIG instances is not measured."
    if report.vendors:
        yield f"Use is known only of {default.maker}'s cards, which our agent watches."
    if report.missing_permissions:
        yield "Not shown: other namespaces, which takes the right to list all pods."
