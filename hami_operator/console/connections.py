"""Connections to the API server, through the proxy that kubectl would take."""

import os
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import unquote

import urllib3

from hami_operator.console import AccessError
from hami_operator.formats import Json

MOST_KEPT = 16


def pool(cluster: Json, tls: ssl.SSLContext) -> urllib3.PoolManager:
    """Threads may share it. It follows no redirect, and repeats no call."""
    options: dict[str, Any] = {"ssl_context": tls, "maxsize": MOST_KEPT, "retries": False}
    options["server_hostname"] = cluster.get("tls-server-name") or None
    urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)  # The user has chosen so.
    try:
        if not (proxy := proxy_for(cluster)):
            return urllib3.PoolManager(**options)
        if proxy.url.startswith("socks"):
            from urllib3.contrib.socks import SOCKSProxyManager

            return SOCKSProxyManager(proxy.url, **options)
        login = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
        return urllib3.ProxyManager(proxy.url, proxy_headers=login, **options)
    except ValueError as error:
        raise AccessError(f"cannot use the kubeconfig's cluster: {error}") from None


def proxy_for(cluster: Json) -> urllib3.util.Url | None:
    server = urllib3.util.parse_url(str(cluster.get("server", "")))
    given = str(cluster.get("proxy-url") or "")
    if server.scheme not in ("http", "https"):
        raise ValueError("its server must start with https://")
    exempt = ("127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(","))
    if not (given or server.host == "localhost" or any(_covers(e.strip(), server) for e in exempt)):
        given = _variable(f"{server.scheme}_proxy")
    if not given:
        return None
    proxy = urllib3.util.parse_url(given if "://" in given else f"http://{given}")
    # kubectl leaves it to the proxy to look the server's name up.
    return proxy._replace(scheme="socks5h") if proxy.scheme == "socks5" else proxy


def _variable(name: str) -> str:
    """Go prefers the upper case, and Python the lower."""
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _covers(entry: str, server: urllib3.util.Url) -> bool:
    """Python's own reading of NO_PROXY knows neither networks nor stars, which kubectl does."""
    host, port = str(server.host), server.port or (443 if server.scheme == "https" else 80)
    if entry == "*":
        return True
    with suppress(ValueError):
        address = ip_address(host.strip("[]"))
        with suppress(ValueError):
            return address in ip_network(entry.strip("[]"), strict=False)
        return entry == f"{host}:{port}"
    domain = entry[1:] if entry.startswith("*.") else entry
    suffix = domain if domain.startswith(".") else f".{domain}"
    return any(name == domain or name.endswith(suffix) for name in (host, f"{host}:{port}"))
