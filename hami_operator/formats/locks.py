"""HAMi's node lock: `<RFC 3339 time>,<namespace>,<pod name>`. A vendor's own is a bare time."""

from datetime import UTC, datetime
from typing import NamedTuple

from hami_operator.formats import is_name


class Lock(NamedTuple):
    since: float | None
    """None if the time is unreadable."""
    namespace: str = ""
    name: str = ""
    """Empty in the old form, a bare time, in a malformed lock, and if no pod can have it."""


def encode(namespace: str, name: str, now: float) -> str:
    return f"{encode_bare(now)},{namespace},{name}"


def encode_bare(now: float) -> str:
    return f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%SZ}"


def decode(text: str) -> Lock:
    stamp, *holder = text.split(",")
    try:
        since = datetime.fromisoformat(stamp).timestamp()
    except ValueError:
        since = None
    return Lock(since, *holder) if len(holder) == 2 and all(map(is_name, holder)) else Lock(since)
