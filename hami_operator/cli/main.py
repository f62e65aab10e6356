"""`hami-operator`, also installed as `kubectl-hami`."""

import importlib

import click

from hami_operator import __version__

COMMANDS = {
    "run": "Run the operator.",
    "agent": "Run the node agent.",
    "sandbox": "Run a local cluster with simulated cards.",
    "simulate": "Replay a trace of GPU pods through the placement code.",
}


class _LazyGroup(click.Group):
    """Importing every command would add seconds to each of them."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__package__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Share Kubernetes GPUs by memory and compute."""
