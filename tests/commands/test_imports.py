"""On a small cluster a command's time goes to loading code, so each loads only what it uses."""

import subprocess
import sys

import pytest

HEAVY = {"aiohttp", "asyncio", "cryptography", "grpc", "kopf", "kubernetes_asyncio", "matplotlib"}
HEAVY |= {"numpy", "prometheus_client", "pydantic", "rich", "urllib3", "yaml"}
HEAVY |= {"hami_operator.console.status", "hami_operator.scheduling.scheduler"}
CLIENT = {"urllib3", "yaml"}
PLACING = {"numpy", "hami_operator.scheduling.scheduler"}
ALLOWED = {
    "main": set(),
    "status": CLIENT | {"hami_operator.console.status"},
    "top": CLIENT,
    "queues": CLIENT,
    "ungate": CLIENT,
    "doctor": CLIENT | {"cryptography"},  # It loads pydantic later, for the agent's settings.
    "why": CLIENT | PLACING,
    "fit": CLIENT | PLACING,
    "defrag": CLIENT | PLACING,
    "simulate": PLACING | {"rich"},
}


@pytest.mark.parametrize("command", ALLOWED)
def test_a_command_loads_no_heavy_module_that_it_can_do_without(command):
    program = f"import sys, hami_operator.cli.{command}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert HEAVY.intersection(loaded) - ALLOWED[command] == set()
