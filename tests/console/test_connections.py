import asyncio
import base64
import ssl

import pytest

from hami_operator.console.connections import pool, proxy_for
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


@pytest.mark.parametrize(
    ("exempt", "server", "direct"),
    [
        ("", "api.corp.example", False),
        ("", "127.0.0.1:6443", True),
        ("", "localhost:6443", True),
        ("10.0.0.0/8", "10.1.2.3:6443", True),
        ("10.0.0.0/8", "11.1.2.3:6443", False),
        ("10.1.2.3:6443", "10.1.2.3:6443", True),
        ("10.1.2.3:443", "10.1.2.3:6443", False),
        ("fd00::1", "[fd00::1]:6443", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("10.0.0.0/8, *.Corp.example", "api.corp.example:6443", True),
        ("corp.example:443", "api.corp.example", True),
        ("corp.example", "corp.example", True),
        (".corp.example", "corp.example", False),
        ("corp.example", "notcorp.example", False),
        (".2.3", "10.1.2.3", False),
        ("*corp.example", "corp.example", False),
        ("", "api.localhost", False),
        ("localhost,*", "api.corp.example", True),
    ],
)
def test_the_environments_proxy_is_taken_unless_the_server_is_exempt(
    monkeypatch, exempt, server, direct
):
    monkeypatch.setattr("os.environ", {"HTTPS_PROXY": "proxy.example:3128", "NO_PROXY": exempt})
    proxy = proxy_for({"server": f"https://{server}"})
    assert (proxy and proxy.url) == (None if direct else "http://proxy.example:3128")


@pytest.mark.parametrize(
    ("environment", "taken"),
    [
        ({"ALL_PROXY": "all", "all_proxy": "all", "HTTP_PROXY": "plain"}, None),
        ({"HTTPS_PROXY": "upper", "https_proxy": "lower"}, "upper"),
        ({"HTTPS_PROXY": "upper", "https_proxy": ""}, "upper"),
        ({"HTTPS_PROXY": "", "https_proxy": "lower"}, "lower"),
        ({"Https_Proxy": "mixed"}, None),
        ({"HTTPS_PROXY": "upper", "NO_PROXY": "corp.example", "no_proxy": "other"}, None),
        ({"HTTPS_PROXY": "upper", "NO_PROXY": "", "no_proxy": "corp.example"}, None),
    ],
)
def test_the_variables_are_those_that_kubectl_reads(monkeypatch, environment, taken):
    monkeypatch.setattr("os.environ", environment)
    proxy = proxy_for({"server": "https://api.corp.example"})
    assert (proxy and proxy.host) == taken


def test_a_socks_proxy_is_left_to_look_the_servers_name_up():
    cluster = {"server": "https://api.corp.example", "proxy-url": "socks5://localhost:1080"}
    assert pool(cluster, ssl.create_default_context()).connection_pool_kw["_socks_options"]["rdns"]


def test_a_server_that_is_not_verified_brings_no_warning(admin, recwarn):
    cluster = {"server": admin.cluster["server"], "insecure-skip-tls-verify": True}
    assert who(admin._replace(cluster=cluster)) == "admin"
    assert not [each for each in recwarn if "Unverified" in str(each.message)]


def test_a_name_beyond_ascii_is_impersonated(admin):
    assert who(admin._replace(user=admin.user | {"as": "zoë-李"})) == "zoë-李"
