"""`hami-operator`, also installed as `kubectl-hami`."""

import atexit
import gc
import importlib
import os
import re
from itertools import pairwise
from typing import Any

import click

from hami_operator import __version__

COMMANDS = {
    "status": "Show what is free, who holds the rest, and who waits.",
    "top": "Show what each pod really uses of its share.",
    "why": "Explain why a pod waits, and what would get it placed.",
    "fit": "Tell whether a manifest would fit now, and on which cards.",
    "defrag": "Print, or make, the moves that would let waiting pods run.",
    "queues": "Show what each GpuQueue is guaranteed, uses and borrows.",
    "doctor": "Check the installation, and name a fix for each finding.",
    "from-hami": "Print Helm values that carry over a running HAMi's settings.",
    "ungate": "Lift the operator's scheduling gate from all pods, once it is gone.",
    "run": "Run the operator.",
    "scheduler-config": "Complete kube-scheduler's configuration from the operator's settings.",
    "agent": "Run the node agent.",
    "sandbox": "Run a local cluster with simulated cards.",
    "simulate": "Replay a trace of GPU pods through the placement code.",
}
_LASTING = ("run", "agent", "sandbox", "simulate")
"""The others end before their few cycles of garbage could add up."""


class _LazyGroup(click.Group):
    """Importing every command would add seconds to each of them."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As a process of its own, which is spared what only slows its start and its end."""
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start one for each core.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # It would search every package.
        gc.disable()
        atexit.register(gc.freeze)  # Python collects once more as it ends.
        return super().__call__(*args, **kwargs)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As with kubectl, flags may come before the command."""
        if args and args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"):
            # A word that follows a flag is the flag's value, even if it is also a command.
            for at, (before, word) in enumerate(pairwise(args), 1):
                if word in COMMANDS and not re.fullmatch(r"-[a-z]|--(?!all-)[-a-z]+", before):
                    return super().parse_args(ctx, [word, *args[:at], *args[at + 1 :]])
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__package__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@click.pass_context
def main(context: click.Context) -> None:
    """Share Kubernetes GPUs by memory and compute."""
    if context.invoked_subcommand in _LASTING:
        gc.enable()
