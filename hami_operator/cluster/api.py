"""A thin JSON client. kubernetes-asyncio finds the credentials; its models are too slow to use."""

import asyncio
import copy
import logging
import os
import random
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson
from kubernetes_asyncio import config as kube_config
from kubernetes_asyncio.client import Configuration

from hami_operator import __version__
from hami_operator.documents import ParseError
from hami_operator.formats import Json

TIMEOUT = 10.0
GRACE = 5
"""A watch call that is silent for this much longer than it was to last is dead."""
PAGE = 150
"""A page is parsed in one piece, while the event loop waits."""
_SHORTEST_TRY = 1.0
_BAD_CONFIG = (kube_config.ConfigException, OSError, ParseError)


class ClusterError(Exception):
    """A call failed. Unless it is a `Rejected`, a write may have happened, or may yet."""


class Rejected(ClusterError):  # noqa: N818
    """The API server answered, and did not do it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NotFound(Rejected):
    pass


class Conflict(Rejected):
    pass


class Protected(Rejected):
    """A disruption budget forbids this eviction."""


class Throttled(Rejected):
    """The API server is too busy, and asks for more patience than the call had."""

    def __init__(self, status: int, message: str, wait: float) -> None:
        super().__init__(status, message)
        self.wait = wait


def path(plural: str, namespace: str = "", name: str = "", group: str = "") -> str:
    """`path("pods", "default", "web")`. The group includes its version: `policy/v1`."""
    parts = [f"/apis/{group}" if group else "/api/v1"]
    if namespace:
        parts += ["namespaces", quote(namespace, safe="")]
    return "/".join([*parts, plural, *([quote(name, safe="")] if name else [])])


class Api:
    def __init__(
        self, config: Configuration, reload: Callable[[], Awaitable[Configuration]]
    ) -> None:
        self._config, self._reload, self._reloaded = config, reload, 0.0
        self.server: str = str(config.host).rstrip("/")
        self._session = self.new_session()
        self._mandate: Callable[[], object] = lambda: None

    def under(self, mandate: Callable[[], object]) -> "Api":
        """The same client, but it repeats a throttled call only while `mandate()` is unchanged."""
        api = copy.copy(self)
        api._mandate = mandate
        return api

    def new_session(self) -> aiohttp.ClientSession:
        """A session that puts the current token on each request, so rotation needs no restart."""
        config = self._config
        tls = ssl.create_default_context(cafile=config.ssl_ca_cert)
        # Many clusters' authorities lack extensions that Python 3.13 insists on and Go does not.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if config.cert_file:
            tls.load_cert_chain(config.cert_file, config.key_file)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls if config.verify_ssl else False),
            headers={"User-Agent": f"hami-operator/{__version__}"},
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=(self._authenticate,),
            proxy=config.proxy,
            read_bufsize=2**21,
        )

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if token := await self._config.get_api_key_with_prefix("BearerToken"):
            request.headers["Authorization"] = token.strip()
        request.server_hostname = self._config.tls_server_name
        response = await send(request)
        if response.status == HTTPStatus.UNAUTHORIZED and time.monotonic() > self._reloaded + 1:
            # The client library reads a kubeconfig's token only once.
            self._reloaded = time.monotonic()
            with suppress(*_BAD_CONFIG):
                self._config = await self._reload()
        return response

    async def close(self) -> None:
        await self._session.close()

    async def get(self, path: str, **params: str) -> Json:
        return await self.call("GET", path, params=params)

    async def find(self, path: str) -> Json | None:
        try:
            return await self.get(path)
        except NotFound:
            return None

    async def pages(self, path: str, **params: str) -> AsyncIterator[Json]:
        """The pages of one consistent list."""
        params["limit"] = str(PAGE)
        while True:
            page = await self.call("GET", path, params=params, seconds=60)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def items(self, path: str, **params: str) -> list[Json]:
        return [item async for page in self.pages(path, **params) for item in page["items"] or ()]

    async def post(self, path: str, body: Json) -> Json:
        return await self.call("POST", path, body)

    async def put(self, path: str, body: Json) -> Json:
        return await self.call("PUT", path, body)

    async def patch(self, path: str, body: Json, kind: str = "merge") -> Json:
        """A `uid` or `resourceVersion` in the body's metadata acts as a precondition."""
        return await self.call("PATCH", path, body, content_type=f"application/{kind}-patch+json")

    async def delete(self, path: str, **options: Any) -> Json:
        return await self.call("DELETE", path, options)

    async def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        seconds: float = TIMEOUT,
    ) -> Json:
        """Waits out throttling, as far as that fits into `seconds`."""
        deadline, mandate = time.monotonic() + seconds, self._mandate()
        while True:
            try:
                async with self._request(
                    method,
                    path,
                    params=params,
                    data=None if body is None else orjson.dumps(body),
                    headers={"Content-Type": content_type},
                    timeout=aiohttp.ClientTimeout(total=seconds),
                ) as response:
                    answer: Json = orjson.loads(await response.read())
                    return answer
            except Throttled as error:
                # A try with no time left would turn a sure refusal into an unknown result.
                if time.monotonic() + error.wait + _SHORTEST_TRY > deadline:
                    raise
                await asyncio.sleep(error.wait)
                seconds = deadline - time.monotonic()
                if seconds <= 0 or self._mandate() != mandate:
                    raise

    async def watch(
        self, path: str, since: str, seconds: int = 60, **params: str
    ) -> AsyncGenerator[Json, None]:
        """One call's events, until it ends or is cut. Status 410 means that `since` is too old."""
        params |= {"watch": "true", "resourceVersion": since, "timeoutSeconds": str(seconds)}
        timeout = aiohttp.ClientTimeout(connect=GRACE, sock_read=seconds + GRACE)
        async with self._request("GET", path, params=params, timeout=timeout) as response:
            rest = b""
            with suppress(aiohttp.ClientPayloadError):
                # aiohttp's own lines have a limit, which a pod that etcd accepts can exceed.
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(orjson.loads, lines):
                        if event["type"] == "ERROR":
                            raise _error(event["object"]["code"], event["object"])
                        yield event

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._session.request(method, self.server + path, **options) as response:
                if not response.ok:
                    status = _status(await response.read())
                    raise _error(response.status, status, response.headers.get("Retry-After", ""))
                yield response
        except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as error:
            cause = str(error) or "it timed out"
            raise ClusterError(
                f"no answer from the API server at {self.server}: {cause}"
            ) from error


def _status(body: bytes) -> Json:
    """Proxies, and the API server's own throttling, answer in plain text."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(status := orjson.loads(body), dict):
            return status
    return {}


def _error(code: int, status: Json, retry_after: str = "") -> ClusterError:
    message = status.get("message") or f"the API server answered HTTP {code}"
    if code >= HTTPStatus.INTERNAL_SERVER_ERROR or code == HTTPStatus.REQUEST_TIMEOUT:
        return ClusterError(message)
    if code == HTTPStatus.TOO_MANY_REQUESTS:
        details = status.get("details") or {}
        if any(cause.get("reason") == "DisruptionBudget" for cause in details.get("causes") or ()):
            return Protected(code, message)
        wait = int(retry_after) if retry_after.isdecimal() else details.get("retryAfterSeconds", 1)
        # Calls that were refused together should not come back together.
        return Throttled(code, message, wait + random.uniform(0.05, 0.25))
    kinds: dict[int, type[Rejected]] = {404: NotFound, 409: Conflict}
    return kinds.get(code, Rejected)(code, message)


@asynccontextmanager
async def connect(kubeconfig: Path | None = None, context: str | None = None) -> AsyncIterator[Api]:
    """Use the given file; else the pod's service account; else kubectl's own configuration."""

    async def load() -> Configuration:
        config = Configuration()
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            kube_config.load_incluster_config(config)
        else:
            # It would only log a missing file, and then complain of an empty one.
            logging.getLogger("kubernetes_asyncio").setLevel(logging.ERROR)
            file = str(kubeconfig.resolve(strict=True)) if kubeconfig else None
            await kube_config.load_kube_config(file, context, config, persist_config=False)
        return config

    try:
        api = Api(await load(), load)
    except _BAD_CONFIG as error:
        cause = " ".join(str(error).split())
        source = kubeconfig or "the default kubeconfig"
        raise ClusterError(f"cannot use {source}: {cause} (set --kubeconfig)") from error
    try:
        yield api
    finally:
        await api.close()
