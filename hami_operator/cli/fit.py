"""`kubectl hami fit`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from hami_operator.admission.trial import UNKNOWN
from hami_operator.cli.kubectl import Failure, PluginCommand, Session, names_of
from hami_operator.console.client import NODES
from hami_operator.console.fit import objects
from hami_operator.console.fit.manifest import Manifest
from hami_operator.console.fit.text import render_fit
from hami_operator.console.fit.whatif import MOST_PODS, WhatIf
from hami_operator.console.fit.workloads import read_contents
from hami_operator.console.text import some
from hami_operator.documents import MOST_BYTES
from hami_operator.formats import Json, shown

NO, CANNOT_TELL, ONLY_BY_EVICTING = 1, 2, 3


@click.command("fit", cls=PluginCommand)
@click.option(
    "-f",
    "--filename",
    "files",
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
    multiple=True,
    help="A manifest, a folder of them, or - for standard input.",
)
@click.option(
    "--replicas",
    type=click.IntRange(1, MOST_PODS),
    metavar="N",
    help="So many pods of each workload, whatever it says.",
)
@click.option(
    "--without",
    metavar="NODE",
    multiple=True,
    shell_complete=names_of(NODES),
    help="Leave this node out, and tell whether its pods would fit elsewhere.",
)
def command(
    session: Session, files: tuple[Path, ...], replicas: int | None, without: tuple[str, ...]
) -> None:
    """Tell whether a manifest's workloads would be admitted and fit now, and on which cards.

    It changes nothing. The exit status is 0 if all of it fits, 1 if not, 2 on an error or if that
    cannot be told, and 3 if it fits only by evicting pods.
    """
    nodes = [name.strip().removeprefix("node/") for each in without for name in each.split(",")]
    if not files and (replicas or not nodes):
        lack = "--replicas needs -f" if nodes else "give a manifest with -f, or --without NODE"
        raise click.UsageError(lack)
    bodies = [each for file in files for each in _objects(file)]
    manifest = Manifest(bodies, session.client.namespace)
    found = [(body, read_contents(body)) for body in manifest.bodies]
    if files and not any(any(contents) for _, contents in found):
        kinds = some(sorted({shown(each["kind"]) for each in bodies}))
        what = f"found only {kinds}" if bodies else "the manifest is empty"
        raise Failure(f"{what}; give a Pod, or a workload with a pod template")
    for body, contents in found:
        if any(contents) and session.namespace not in ("", manifest.namespace(body)):
            where = objects.namespace(body)
            raise Failure(f"{objects.title(body)} is in namespace {where}; leave out -n")
    nodes = list(dict.fromkeys(nodes))
    report = WhatIf(session.client, manifest, session.published, nodes).answer(found, replicas)
    session.show(report, lambda: render_fit(report, session.wide))
    if report.without and not report.without.fits:
        sys.exit(NO)
    if reasons := {each.reason for each in report.workloads if not each.fits}:
        sys.exit(CANNOT_TELL if reasons == {UNKNOWN} else NO)
    if any(each.evictions for each in report.workloads) or (
        report.without and report.without.evicts
    ):
        sys.exit(ONLY_BY_EVICTING)


def _objects(file: Path) -> Iterator[Json]:
    if str(file) != "-" and file.is_dir():
        for each in sorted(file.iterdir()):
            if each.suffix in (".yaml", ".yml", ".json") and each.is_file():
                yield from _objects(each)
        return
    try:
        with click.open_file(file, "rb") as stream:
            content = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise Failure(f"cannot read {file}: {error.strerror}") from None
    yield from objects.read_objects(content, "standard input" if str(file) == "-" else str(file))
