"""Small counters packed into one whole number, so that a card's use stays a few sums.

A share marks the units of its card that it fills, which are its place, or wears the badge of the
company that it keeps. Another share is refused if a mark that it shuns is there.
"""

_BITS = 16
UNITS = 32
"""The most that a card can be cut into. Badges come after them."""


def mark(*numbers: int) -> int:
    return sum(1 << _BITS * number for number in numbers)


def badge(*numbers: int) -> int:
    return mark(*(UNITS + number for number in numbers))


def every(marks: int) -> int:
    """The mask that finds these marks, however many shares have set them."""
    return marks * ((1 << _BITS) - 1)


def numbers(marks: int) -> list[int]:
    return [at for at in range(marks.bit_length() // _BITS + 1) if marks & every(mark(at))]


ALL_UNITS = mark(*range(UNITS))
