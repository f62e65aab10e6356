"""A length of time as people type it, such as `1h30m` or `30 minutes`."""

import re

_SECONDS = {
    word: seconds
    for seconds, words in (
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for word in words.split()
}
_TERM = re.compile(r"(\d+(?:\.\d+)?) *([a-z]+) *", re.ASCII)
_LONGEST_TEXT = 40


def typed_seconds(text: str) -> float | None:
    typed = text.strip().lower()
    terms = _TERM.findall(typed) if len(typed) <= _LONGEST_TEXT else []
    whole = terms and not _TERM.sub("", typed) and all(unit in _SECONDS for _, unit in terms)
    return sum(float(count) * _SECONDS[unit] for count, unit in terms) if whole else None
