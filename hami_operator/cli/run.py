"""`hami-operator run`."""

from pathlib import Path
from typing import Any

import click

from hami_operator.cli.services import serve, settings_options
from hami_operator.settings import OperatorSettings


@click.command("run", params=settings_options(OperatorSettings))
def command(config: Path | None, **flags: Any) -> None:
    """Run the operator. Each flag can also be set as HAMI_<FLAG>, or in the --config file."""
    from hami_operator import app

    serve(OperatorSettings, config, flags, app.run)
