"""A time on the command line."""

import math
from collections.abc import Callable
from typing import Any

import click

from hami_operator.formats import shown
from hami_operator.formats.durations import typed_seconds


def timeout_option(default: str, most_hours: int, meaning: str) -> Callable[[Any], Any]:
    """The command gets whole seconds. A bare number is seconds too."""

    def read(_context: object, _option: object, text: str) -> int:
        typed = text + "s" * text.strip().isdecimal()
        seconds = typed_seconds(typed)
        if not seconds or seconds > most_hours * 3600:
            raise click.BadParameter(
                f"it is {shown(text)}; write a time above 0 and up to {most_hours}h, "
                "such as 90s or 2m"
            )
        return math.ceil(seconds)

    return click.option(
        "--timeout", metavar="TIME", default=default, show_default=True, callback=read, help=meaning
    )
