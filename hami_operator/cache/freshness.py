"""What a reader of the books may ask of the watch that feeds one kind into them."""

from typing import Protocol


class Freshness(Protocol):
    loaded: bool
    """A whole list has been in the books."""

    @property
    def fresh(self) -> bool:
        """No event has been lost since the last list, and the API server was heard lately."""

    @property
    def silence(self) -> float:
        """Seconds since it was heard."""

    async def relist(self) -> None:
        """Return when the books hold a consistent list that was begun after this call."""
