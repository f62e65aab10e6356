"""Stands in for the Service: it passes the webhook's connections to a replica that is ready."""

import asyncio
import random
from collections.abc import Mapping
from contextlib import closing, suppress

import aiohttp

from hami_operator.sandbox.probes import answers


class Service:
    def __init__(self, host: str, replicas: Mapping[int, str]) -> None:
        """Each replica's readiness URL, by its webhook port."""
        self._host, self._replicas = host, replicas
        self._ready: dict[int, set[asyncio.StreamWriter]] = {}

    async def run(self, port: int) -> None:
        async with await asyncio.start_server(self._forward, self._host, port):
            await asyncio.gather(*(self._probe(*each) for each in self._replicas.items()))

    async def _probe(self, port: int, url: str) -> None:
        async with aiohttp.ClientSession() as session:
            while True:
                if await answers(session, url):
                    self._ready.setdefault(port, set())
                else:
                    for client in self._ready.pop(port, ()):
                        client.close()
                await asyncio.sleep(0.5)

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            for port, clients in random.sample(list(self._ready.items()), len(self._ready)):
                try:
                    back_reader, back_writer = await asyncio.open_connection(self._host, port)
                except OSError:
                    continue
                clients.add(writer)
                await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer))
                clients.discard(writer)
                return


async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
