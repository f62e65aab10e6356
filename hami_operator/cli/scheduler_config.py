"""`hami-operator scheduler-config`."""

from pathlib import Path

import click

from hami_operator.documents import yaml_text
from hami_operator.formats import FormatError
from hami_operator.formats.scheduler_config import completed
from hami_operator.settings import OperatorSettings, read_yaml

_FILE = click.Path(path_type=Path)


@click.command("scheduler-config")
@click.option("--config", type=_FILE, envvar="HAMI_CONFIG", help="The operator's settings.")
@click.argument("source", type=_FILE)
@click.argument("target", type=_FILE)
def command(config: Path | None, source: Path, target: Path) -> None:
    """Copy kube-scheduler's configuration, with the vendors' resources among those it ignores."""
    try:
        vendors = OperatorSettings.load(config, {}).vendors
        target.write_text(yaml_text(completed(read_yaml(source), vendors)))
    except (FormatError, OSError) as error:
        raise click.ClickException(str(error)) from None
