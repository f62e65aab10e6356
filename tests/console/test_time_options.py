"""A time on the command line is taken as kubectl takes it, and as bare seconds."""

import click
import pytest

from hami_operator.cli import defrag, doctor

pytestmark = pytest.mark.parametrize("module", [defrag, doctor])


def timeout(module, text):
    return module.command.make_context("hami", [f"--timeout={text}"]).params["timeout"]


def test_units_are_read(module):
    typed = {"90": 90, "90s": 90, "2m": 120, "1m30s": 90, "0.5h": 1800, " 2 Min ": 120}
    assert {text: timeout(module, text) for text in typed} == typed


@pytest.mark.parametrize("text", ["", "0", "0s", "-1m", "2x", "never", "inf", "nan", "2d"])
def test_anything_else_is_refused_with_an_example(module, text):
    with pytest.raises(click.BadParameter, match="such as 90s or 2m"):
        timeout(module, text)
