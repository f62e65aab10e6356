"""Kubernetes' version numbers."""

import re


def minor_version(text: str) -> int:
    """Of a server's version or an image's tag. 0 if it has none."""
    found = re.search(r"\bv?1\.(\d+)\.", text)
    return int(found[1]) if found else 0
