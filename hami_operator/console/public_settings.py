"""The operator's settings as its admission code takes them."""

from types import SimpleNamespace
from typing import TYPE_CHECKING, cast

from hami_operator.formats.publication import Publication

if TYPE_CHECKING:
    from hami_operator.settings import OperatorSettings


def public_settings(published: Publication) -> "OperatorSettings":
    """Only those that are published. The operator has validated them, and pydantic loads slowly."""
    if published.version:
        known = SimpleNamespace(**published.settings, defaults=published.defaults)
        return cast("OperatorSettings", known)
    from hami_operator.settings import OperatorSettings

    return OperatorSettings.model_construct()
