"""A loopback proxy between the operators and the API server, with faults to switch on.

A fault is `async def fault(send)`. `send()` passes the request on and gives the reply; the fault
returns a reply, or None to break the connection.
"""

import asyncio
import re
import ssl
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from hami_operator.sandbox.processes import free_port

BINDINGS = r"POST .*/binding$"
_PASSED_HEADERS = ("Authorization", "Content-Type", "Retry-After", "User-Agent")


def _passed(headers):
    return {key: headers[key] for key in _PASSED_HEADERS if key in headers}


async def lose_request(send):
    return None


async def lose_reply(send):
    await send()


def refuse(status):
    async def fault(send):
        body = {"kind": "Status", "code": status, "message": f"the proxy answers {status}"}
        return web.json_response(body, status=status)

    return fault


def delay(before=0.0, after=0.0):
    async def fault(send):
        await asyncio.sleep(before)
        reply = await send()
        await asyncio.sleep(after)
        return reply

    return fault


class Parking:
    """A fault that keeps requests until `deliver`, even if their sender has gone by then."""

    def __init__(self, hang_up=False):
        self.parked, self._hang_up = [], hang_up

    async def __call__(self, send):
        reply = asyncio.get_running_loop().create_future()
        self.parked.append((send, reply))
        return None if self._hang_up else await reply

    async def deliver(self):
        """The API server's status for each."""
        parked, self.parked = self.parked, []
        answers = await asyncio.gather(*(send() for send, _ in parked))
        for (_, reply), answer in zip(parked, answers, strict=True):
            reply.set_result(answer)
        return [answer.status for answer in answers if answer is not None]


@dataclass(eq=False)
class _Watch:
    lines: asyncio.Queue = field(default_factory=asyncio.Queue)
    ending: asyncio.Future = field(default_factory=asyncio.Future)
    """Whether it is to end as if its time were up."""
    hung: bool = False


class Proxy:
    def __init__(self):
        self.seen = Counter()
        """Faults applied, by pattern, and `410` for the watches that the server called too old."""
        self.revoked = set()
        """Tokens that get 401."""
        self._rules, self._watches = [], set()
        self._lag, self._copies, self._flowing = 0, 1, asyncio.Event()
        self._flowing.set()

    async def start(self, plane):
        """Gives its URL, as `Options.detour` must."""
        self._server, port = plane.server, free_port()
        tls = ssl.create_default_context(cafile=plane.certificate)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**21,
        )
        self._runner = web.ServerRunner(
            web.Server(self._handle, access_log=None), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port).start()
        return f"http://127.0.0.1:{port}"

    async def close(self):
        self.cut_watches()
        await self._runner.cleanup()
        await self._session.close()

    @contextmanager
    def applying(self, fault, pattern):
        """To the requests whose `METHOD /path` matches. A watch's method is `WATCH`."""
        self._rules.append(rule := (pattern, fault))
        try:
            yield fault
        finally:
            self._rules.remove(rule)

    @contextmanager
    def events(self, *, lag=0, held=False, twice=False):
        """With `twice`, each batch of events is followed by the whole batch again."""
        self._lag, self._copies = lag, 1 + twice
        if held:
            self._flowing.clear()
        try:
            yield
        finally:
            self._lag, self._copies = 0, 1
            self._flowing.set()

    def cut_watches(self, cleanly=False):
        """Events not yet passed on are lost."""
        for watch in self._watches:
            if not watch.ending.done():
                watch.ending.set_result(cleanly)

    def hang_watches(self):
        """Those now open stay open, and say nothing ever again."""
        for watch in self._watches:
            watch.hung = True

    @property
    def hanging(self):
        return any(watch.hung for watch in self._watches)

    async def _handle(self, request):
        body = await request.read()
        headers = _passed(request.headers)

        async def send():
            url = self._server + request.raw_path
            with suppress(aiohttp.ClientError):
                async with self._session.request(
                    request.method, url, data=body or None, headers=headers
                ) as answer:
                    if answer.ok and "watch" in request.query:
                        return await self._stream(request, answer)
                    content, kept = await answer.read(), _passed(answer.headers)
                    return web.Response(status=answer.status, body=content, headers=kept)
            return None

        if headers.get("Authorization", "").removeprefix("Bearer ") in self.revoked:
            return await refuse(401)(send)
        verb = "WATCH" if "watch" in request.query else request.method
        for pattern, fault in self._rules:
            if re.match(pattern, f"{verb} {request.path}"):
                self.seen[pattern] += 1
                reply = await fault(send)
                break
        else:
            reply = await send()
        if reply is None and request.transport:
            request.transport.abort()
        return web.Response() if reply is None else reply

    async def _stream(self, request, answer):
        watch, reply = _Watch(), web.StreamResponse(headers={"Content-Type": "application/json"})
        await reply.prepare(request)
        self._watches.add(watch)
        pumps = [self._receive(answer, watch), self._pass_on(watch, request, reply)]
        tasks = [asyncio.create_task(pump) for pump in pumps]
        try:
            return reply if await watch.ending else None
        finally:
            self._watches.discard(watch)
            for task in tasks:
                task.cancel()

    async def _receive(self, answer, watch):
        whole = False
        with suppress(aiohttp.ClientError):
            async for line in answer.content:
                self.seen["410"] += line.startswith(b'{"type":"ERROR"') and b'"code":410' in line
                watch.lines.put_nowait((time.monotonic() + self._lag, line, self._copies))
            whole = True
        watch.lines.put_nowait((0, whole, 0))

    async def _pass_on(self, watch, request, reply):
        again, cleanly = [], False
        with suppress(ConnectionError):
            while True:
                due, line, copies = await watch.lines.get()
                await asyncio.sleep(due - time.monotonic())
                await self._flowing.wait()
                while watch.hung and request.transport:  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
                if not copies:
                    cleanly = line
                    await reply.write(b"".join(again))
                    break
                again += [line] * (copies - 1)
                await reply.write(line)
                if again and watch.lines.empty():
                    await reply.write(b"".join(again))
                    again = []
        if not watch.ending.done():
            watch.ending.set_result(cleanly)
