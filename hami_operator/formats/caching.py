"""A cache for what tenants write, which can be a megabyte an entry."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

MOST_ENTRIES = 1024
LARGEST = 8192


def remembered(read: Callable[[_Key], _Value]) -> Callable[[_Key], _Value]:
    """A large entry puts out all the others, so there is never more than one."""

    @lru_cache(maxsize=MOST_ENTRIES)
    def cached(key: _Key) -> _Value:
        if len(repr(key)) > LARGEST:
            cached.cache_clear()
        return read(key)

    return cached
