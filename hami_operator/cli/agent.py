"""`hami-operator agent`."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import click

from hami_operator.agent import service
from hami_operator.agent.settings import AgentSettings
from hami_operator.cli.services import serve, settings_options
from hami_operator.formats import FormatError


@click.command("agent", params=settings_options(AgentSettings))
def command(config: Path | None, **flags: Any) -> None:
    """Run the node agent: device plugin, container monitor and priority feedback."""

    @lru_cache(maxsize=1)
    def parsed(content: bytes) -> AgentSettings:
        return AgentSettings.load(config, flags)

    def reload() -> AgentSettings:
        try:
            return parsed(config.read_bytes() if config else b"")
        except OSError as error:
            raise FormatError(f"cannot read {config}: {error.strerror}") from None

    serve(AgentSettings, config, flags, lambda settings: service.run(settings, reload))
