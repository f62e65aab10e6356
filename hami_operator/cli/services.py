"""What the long-running commands share: flags from settings, logging and one-line failures."""

import logging
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click
import uvloop

from hami_operator.cluster.api import ClusterError
from hami_operator.formats import FormatError
from hami_operator.settings import Settings

_Settings = TypeVar("_Settings", bound=Settings)


def settings_options(kind: type[Settings]) -> list[click.Parameter]:
    """`--config`, and a flag for each setting that has a description."""
    options: list[click.Parameter] = [
        click.Option(
            ["--config"],
            type=click.Path(path_type=Path),
            envvar="HAMI_CONFIG",
            help="A YAML file of settings, or HAMi's device-config.yaml.",
        )
    ]
    for name, field in kind.model_fields.items():
        if field.description:
            default = "" if field.default in (None, "", ()) else f"  [default: {field.default}]"
            flag = f"--{name.replace('_', '-')}"
            options.append(click.Option([flag], metavar="VALUE", help=field.description + default))
    return options


def serve(
    kind: type[_Settings],
    config: Path | None,
    flags: Mapping[str, Any],
    service: Callable[[_Settings], Coroutine[Any, Any, None]],
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    try:
        settings = kind.load(config, flags)
        logging.getLogger("hami_operator").setLevel(settings.log_level.upper())
        uvloop.run(service(settings))
    except (FormatError, ClusterError, OSError) as error:
        raise click.ClickException(str(error)) from None
