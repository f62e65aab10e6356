"""Asking a replica how it is."""

import aiohttp


async def answers(session: aiohttp.ClientSession, url: str, containing: bytes = b"") -> bool:
    try:
        async with session.get(url, timeout=aiohttp.ClientTimeout(total=3)) as response:
            return response.ok and containing in await response.read()
    except (aiohttp.ClientError, TimeoutError):
        return False
