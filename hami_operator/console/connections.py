"""Connections to the API server, through the proxy that kubectl would take."""

import ssl
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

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
        if not (proxy := _proxy(cluster)):
            return urllib3.PoolManager(**options)
        if proxy.url.startswith("socks"):
            from urllib3.contrib.socks import SOCKSProxyManager

            return SOCKSProxyManager(proxy.url, **options)
        login = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
        return urllib3.ProxyManager(proxy.url, proxy_headers=login, **options)
    except (ValueError, ImportError) as error:
        raise AccessError(f"cannot use the kubeconfig's cluster: {error}") from None


def _proxy(cluster: Json) -> urllib3.util.Url | None:
    server = urllib3.util.parse_url(str(cluster.get("server", "")))
    given = str(cluster.get("proxy-url") or "")
    if server.scheme not in ("http", "https"):
        raise ValueError("its server must start with https://")
    # NO_PROXY has an IPv6 address with brackets or without.
    if not (given or any(map(proxy_bypass, (server.netloc or "", str(server.host).strip("[]"))))):
        given = getproxies().get(server.scheme) or getproxies().get("all", "")
    return urllib3.util.parse_url(given if "://" in given else f"http://{given}") if given else None
