"""`hami-operator sandbox`."""

import asyncio
import shlex
import signal
import tempfile
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from hami_operator.cluster.api import ClusterError, connect, path
from hami_operator.formats import FormatError
from hami_operator.sandbox import SandboxError

try:
    from hami_operator.sandbox import demo as demonstration
    from hami_operator.sandbox import samples
    from hami_operator.sandbox.binaries import DEFAULT_MINOR, OLDEST_MINOR
    from hami_operator.sandbox.cluster import Options, Sandbox
    from hami_operator.sandbox.table import Table
except ModuleNotFoundError as missing:
    raise click.ClickException(
        f"the sandbox needs {missing.name}; install hami-operator with its [sandbox] extra"
    ) from None

_directory = click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".sandbox",
    show_default=True,
    help="Holds the sandbox's kubeconfig, settings.yaml, data and logs.",
)


@click.group("sandbox")
def command() -> None:
    """Run a real control plane on loopback, with simulated nodes and cards."""


@command.command()
@_directory
@click.option("--nodes", type=click.IntRange(0, 5000), default=3, show_default=True)
@click.option(
    "--add",
    "kinds",
    metavar="KIND",
    multiple=True,
    help="One more node: mig, or another vendor's, such as ascend or cambricon. May be repeated.",
)
@click.option("--replicas", type=click.IntRange(1, 5), default=1, show_default=True)
@click.option(
    "--kubernetes",
    metavar="1.N",
    default="",
    help=f"From 1.{OLDEST_MINOR} on.  [default: $SANDBOX_KUBERNETES, or 1.{DEFAULT_MINOR}]",
)
@click.option("--ipv6", is_flag=True, envvar="SANDBOX_IPV6", help="Serve on ::1.")
def up(
    directory: Path, nodes: int, kinds: tuple[str, ...], replicas: int, kubernetes: str, ipv6: bool
) -> None:
    """Start the cluster, and return when it schedules."""
    sandbox = Sandbox(directory)

    async def run() -> None:
        more = samples.nodes(kinds, Table(sandbox.directory).defaults().vendors)
        await _start(sandbox, Options(nodes, replicas, kubernetes=kubernetes, ipv6=ipv6))
        async with connect(sandbox.kubeconfig) as api:
            for body in more:
                await api.post(path("nodes"), body)

    _run(run())
    click.echo("The sandbox is up. To use it:")
    click.echo(f"  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}")
    click.echo(f"  alias kubectl={shlex.quote(str(sandbox.state.binaries / 'kubectl'))}")
    for replica in sandbox.state.replicas:
        click.echo(f"  curl {shlex.quote(replica.url('metrics'))}")


@command.command()
@_directory
@click.argument("part", type=click.Choice(["operator"]))
def restart(directory: Path, part: str) -> None:
    """Kill the operator, start it with the folder's settings.yaml and return when it is ready."""
    _run(Sandbox(directory).restart_operator())


@command.command()
@_directory
def down(directory: Path) -> None:
    """End everything that `up` started."""
    _run(Sandbox(directory).down())


@command.command()
def demo() -> None:
    """Run the example workloads on a sandbox, show who got what, and clean up."""

    async def run(sandbox: Sandbox) -> None:
        await _start(sandbox, Options())
        try:
            await demonstration.show(sandbox, Console(highlight=False))
        finally:
            await sandbox.down()

    with tempfile.TemporaryDirectory(prefix="hami-demo-") as directory:
        _run(run(Sandbox(Path(directory))))


async def _start(sandbox: Sandbox, options: Options) -> None:
    console = Console(stderr=True, highlight=False)
    with console.status("Working"):
        await sandbox.up(options, console.print)


def _run(work: Coroutine[Any, Any, None]) -> None:
    # Clean up after a SIGTERM as after Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        asyncio.run(work)
    except (SandboxError, FormatError, ClusterError, OSError) as error:
        raise click.ClickException(str(error)) from None
