import asyncio
import json

import pytest
from click.testing import CliRunner

from hami_operator.cli.main import main
from tests.console.driver import Driver


class Plugin:
    """`kubectl hami` in the lab's namespace."""

    def __init__(self, lab):
        self.flags = (f"--kubeconfig={lab.sandbox.kubeconfig}", f"--namespace={lab.namespace}")

    async def __call__(self, *words, status=0, stdin=None):
        options = {"input": stdin, "env": {"COLUMNS": "80"}, "catch_exceptions": False}
        result = await asyncio.to_thread(CliRunner().invoke, main, [*words, *self.flags], **options)
        assert result.exit_code == status, result.output
        return result

    async def json(self, *words, **options):
        return json.loads((await self(*words, "-o=json", **options)).stdout)

    async def text(self, *words, **options):
        """On one line, after checking that it suits a narrow terminal and a pipe."""
        output = (await self(*words, **options)).output
        assert max(map(len, output.splitlines())) <= 80, output
        assert "\x1b" not in output
        return " ".join(output.split())


@pytest.fixture
def hami(lab):
    return Plugin(lab)


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("driver"))
