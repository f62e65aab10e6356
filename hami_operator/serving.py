"""What our HTTP servers share."""

import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import orjson
from aiohttp import web

from hami_operator.formats import Json

log = logging.getLogger(__name__)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

MOST_BYTES = 8 * 2**20
"""Several times the largest object that etcd stores."""


@asynccontextmanager
async def listening(
    host: str,
    port: int,
    routes: Mapping[str, Handler],
    tls: ssl.SSLContext | None = None,
    most_bytes: int = MOST_BYTES,
) -> AsyncIterator[None]:
    """Routes are keyed like `POST /filter`."""
    app = web.Application(client_max_size=most_bytes)
    for route, handler in routes.items():
        method, path = route.split()
        app.router.add_route(method, path, handler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls, backlog=4096).start()
        yield
    finally:
        await runner.cleanup()


async def read_json(request: web.Request) -> Json:
    try:
        body = orjson.loads(await request.read())
    except ConnectionError:
        raise web.HTTPBadRequest(text="the caller hung up") from None
    except orjson.JSONDecodeError as error:
        raise web.HTTPBadRequest(text=f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise web.HTTPBadRequest(text="the body must be a JSON object")
    return body


@contextmanager
def expecting(form: str) -> Iterator[None]:
    """Answer 400 if the body, as the block reads it, does not have the right shape."""
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError, IndexError) as error:
        # Our callers are programs that send the right shape, so the fault may well be ours.
        log.warning("Could not read a body as %s: %r", form, error)
        raise web.HTTPBadRequest(text=f"the body is not {form}: {error!r}") from None


def reply(body: Any) -> web.Response:
    return web.Response(body=orjson.dumps(body), content_type="application/json")
