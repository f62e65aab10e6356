import subprocess
import sys

import pytest

# It listens on every address, so it gets a network of its own.
ALONE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
PROGRAM = """
import asyncio, uvloop
from hami_operator.serving import listening
from hami_operator.settings import OperatorSettings

async def main():
    async with listening(OperatorSettings().listen_address, 9395, {}):
        for host in ("127.0.0.1", "::1"):
            await asyncio.open_connection(host, 9395)

uvloop.run(main())
"""


def test_the_default_address_takes_both_ipv4_and_ipv6():
    if subprocess.run(["env", *ALONE, "true"], capture_output=True).returncode:
        pytest.skip("needs `unshare`, `ip` and the right to make a network namespace")
    done = subprocess.run([*ALONE, sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
