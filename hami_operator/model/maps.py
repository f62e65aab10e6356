"""Changes to persistent maps that leave no empty entry behind."""

from typing import TypeVar

from immutables import Map

_Folder = TypeVar("_Folder")
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def put(entries: Map[_Key, _Value], key: _Key, value: _Value | None) -> Map[_Key, _Value]:
    """Set the value, or remove the key for None."""
    if value is not None:
        return entries.set(key, value)
    return entries.delete(key) if key in entries else entries


def counted(counts: Map[_Key, int], key: _Key, change: int) -> Map[_Key, int]:
    return put(counts, key, counts.get(key, 0) + change or None)


def filed(
    folders: Map[_Folder, Map[_Key, _Value]], folder: _Folder, key: _Key, value: _Value | None
) -> Map[_Folder, Map[_Key, _Value]]:
    """As `put`, one level down."""
    return put(folders, folder, put(folders.get(folder, Map()), key, value) or None)
