"""`kubectl_complete-hami`, which kubectl runs to complete the plugin's arguments."""

import sys

import click
from click.shell_completion import ShellComplete

from hami_operator.cli.main import COMMANDS
from hami_operator.cli.main import main as root

_FILES, _NO_FILES = ":0", ":4"
"""kubectl's last line tells the shell whether to offer file names."""


def main() -> None:
    *words, start = sys.argv[1:] or [""]
    if not words:  # Asking click would load every command.
        lines = [f"{name}\t{text}" for name, text in COMMANDS.items() if name.startswith(start)]
        click.echo("\n".join([*lines, _NO_FILES]))
        return
    items = ShellComplete(root, {}, "kubectl-hami", "").get_completions(words, start)
    plain = [item.value for item in items if item.type == "plain"]
    click.echo("\n".join([*plain, _NO_FILES if len(plain) == len(items) else _FILES]))
