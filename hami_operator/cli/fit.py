"""`kubectl hami fit`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from hami_operator.cli.kubectl import Failure, PluginCommand, Session
from hami_operator.console import workloads
from hami_operator.console.client import PRIORITY_CLASSES
from hami_operator.console.fit_text import render_fit
from hami_operator.console.surveying import survey
from hami_operator.console.text import some
from hami_operator.console.whatif import MOST_PODS, WhatIf
from hami_operator.console.workloads import KINDS, Workload
from hami_operator.formats import Json, shown
from hami_operator.settings import OperatorSettings

NO, ONLY_BY_EVICTING = 1, 3


@click.command("fit", cls=PluginCommand)
@click.option(
    "-f",
    "--filename",
    "files",
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
    multiple=True,
    required=True,
    help="A manifest, a folder of them, or - for standard input.",
)
@click.option(
    "--replicas",
    type=click.IntRange(1, MOST_PODS),
    metavar="N",
    help="So many pods of each workload, whatever it says.",
)
def command(session: Session, files: tuple[Path, ...], replicas: int | None) -> None:
    """Tell whether a Pod, Deployment or Job would fit now, and on which cards.

    It changes nothing. The exit status is 0 if all of it fits, 1 if not, 2 on an error, and 3 if
    it fits only by evicting pods of lower priority.
    """
    objects = [each for file in files for each in _objects(file)]
    asked = [workloads.read_workload(each) for each in objects if each["kind"] in KINDS]
    if not asked:
        kinds = some(sorted({shown(each["kind"]) for each in objects}))
        found = f"found only {kinds}" if objects else "the manifest is empty"
        raise Failure(f"{found}; give a {', '.join(KINDS[:-1])} or {KINDS[-1]}")
    asked = [_settled(session, each, replicas) for each in asked]
    published = session.published
    books = survey(session.client, published.defaults, planning=True).books
    # Not validated, since that would let this user's HAMI_* variables stand in for the cluster's.
    settings = OperatorSettings.model_construct(**published.settings)
    skipped = [workloads.title(o) for o in objects if o["kind"] not in (*KINDS, "PriorityClass")]
    report = WhatIf(books, settings, _classes(session, objects)).answer(asked, skipped)
    session.show(report, lambda: render_fit(report, session.wide))
    if not report.fits:
        sys.exit(NO)
    if any(each.evicts for each in report.workloads):
        sys.exit(ONLY_BY_EVICTING)


def _objects(file: Path) -> Iterator[Json]:
    if str(file) != "-" and file.is_dir():
        for each in sorted(file.iterdir()):
            if each.suffix in (".yaml", ".yml", ".json") and each.is_file():
                yield from _objects(each)
        return
    try:
        with click.open_file(file, "rb") as stream:
            content = stream.read(workloads.MOST_BYTES + 1)
    except OSError as error:
        raise Failure(f"cannot read {file}: {error.strerror}") from None
    yield from workloads.read_objects(content, "standard input" if str(file) == "-" else str(file))


def _settled(session: Session, workload: Workload, replicas: int | None) -> Workload:
    if session.namespace and workload.namespace not in ("", session.namespace):
        raise Failure(
            f"{workload.kind} {workload.name} is in namespace {workload.namespace}; leave out -n"
        )
    namespace = workload.namespace or session.client.namespace
    return workload._replace(namespace=namespace, replicas=replicas or workload.replicas)


def _classes(session: Session, objects: Sequence[Json]) -> dict[str, Json]:
    """The cluster's PriorityClasses, and those that the manifests bring along."""
    brought = [
        each
        for each in objects
        if each["kind"] == "PriorityClass" and isinstance(each.get("value"), int)
    ]
    existing = session.client.items(PRIORITY_CLASSES)
    return {workloads.name(each): each for each in (*existing, *brought)}
