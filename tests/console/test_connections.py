import asyncio
import base64

import pytest

from hami_operator.console.kubeconfig import target
from hami_operator.sandbox.service import pipe
from tests.console.test_kubeconfig import who


@pytest.fixture
def admin(sandbox, monkeypatch):
    for name in ("https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return target(sandbox.kubeconfig, None)


@pytest.fixture
async def tunnel(admin):
    """A proxy's address, and the CONNECT requests that it gets. It leads only to the sandbox."""
    host, _, port = admin.cluster["server"].removeprefix("https://").rpartition(":")
    requests = []

    async def serve(reader, writer):
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        back_reader, back_writer = await asyncio.open_connection(host.strip("[]"), port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", requests


async def test_the_kubeconfigs_proxy_is_taken_with_its_password(admin, tunnel):
    address, requests = tunnel
    cluster = admin.cluster | {"proxy-url": f"http://me:a%40b@{address}"}
    assert await asyncio.to_thread(who, admin._replace(cluster=cluster)) == "admin"
    assert b"Basic " + base64.b64encode(b"me:a@b") in requests[0]
    assert admin.user["token"].encode() not in requests[0]


@pytest.mark.parametrize(("exempt", "calls"), [("example.invalid", 1), ("127.0.0.1,::1", 0)])
async def test_the_environments_proxy_is_taken_unless_the_server_is_exempt(
    admin, tunnel, monkeypatch, exempt, calls
):
    monkeypatch.setenv("HTTPS_PROXY", tunnel[0])
    monkeypatch.setenv("NO_PROXY", exempt)
    assert await asyncio.to_thread(who, admin) == "admin"
    assert len(tunnel[1]) == calls


def test_a_server_that_is_not_verified_brings_no_warning(admin, recwarn):
    cluster = {"server": admin.cluster["server"], "insecure-skip-tls-verify": True}
    assert who(admin._replace(cluster=cluster)) == "admin"
    assert not [each for each in recwarn if "Unverified" in str(each.message)]


def test_a_name_beyond_ascii_is_impersonated(admin):
    assert who(admin._replace(user=admin.user | {"as": "zoë-李"})) == "zoë-李"
