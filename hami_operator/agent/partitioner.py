"""Makes the MIG instances that pods have reserved, and destroys them once their pods have ended."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic import TypeAdapter

from hami_operator.agent import profiles
from hami_operator.agent.claims import Claim
from hami_operator.agent.deeds import Deed, Deeds, Made, Owner
from hami_operator.agent.drivers import Driver, DriverError, Layout, MigError, Partition
from hami_operator.cluster.api import ClusterError
from hami_operator.model.allocations import Share
from hami_operator.model.marks import numbers

log = logging.getLogger(__name__)

PATIENCE = 10.0
"""How long a pod waits for its place to be freed. The kubelet admits no other meanwhile."""
_LONGEST_PAUSE = 60.0
_SHUNNED_SECONDS = 300.0
_LAYOUT = TypeAdapter(Layout)


class _InUseError(MigError):
    """It may pass."""


class Held(NamedTuple):
    """An instance that stands, and has a pod."""

    deed: Deed
    partition: Partition
    profile: str


class _Trouble(NamedTuple):
    """With one place, which is not offered meanwhile."""

    text: str
    until: float
    pause: float


class Partitioner:
    def __init__(
        self,
        driver: Driver,
        deeds: Deeds,
        is_live: Callable[[Owner], Awaitable[bool]],
        runs: Callable[[str], bool],
        clock: Callable[[], float] = time.monotonic,
        patience: float = PATIENCE,
    ) -> None:
        """`is_live` asks the API server, since a watch may not have a new pod yet.

        `runs` tells by a pod's UID whether it has a process on the node.
        """
        self.layouts: dict[str, Layout] = {}
        """The last that we saw of each card."""
        self._driver, self._deeds, self._is_live, self._runs = driver, deeds, is_live, runs
        self._clock, self._patience, self._turn = clock, patience, asyncio.Lock()
        self._troubles: dict[tuple[str, int], _Trouble] = {}
        self._surplus: dict[str, int] = {}

    def cut(self, card: str) -> profiles.Cut:
        deeds, barred = self._deeds.on(card), 0
        for other, place in self._troubles:
            barred |= place if other == card else 0
        ours = {deed.place for deed in deeds if deed.made is not Made.NO}
        found = profiles.cut(self.layouts[card], ours, {deed.place for deed in deeds}, barred)
        return found._replace(surplus=self._surplus.get(card, 0))

    def held(self) -> Iterator[Held]:
        for deed in self._deeds:
            layout = self.layouts.get(deed.card, Layout())
            if (found := deed.standing(layout)) and found.uuid:
                names = {each.id: each.name for each in layout.profiles}
                yield Held(deed, found, names[deed.profile])

    def complaints(self, card: str) -> list[str]:
        return [each.text for (other, _), each in self._troubles.items() if other == card] + [
            f"the instance of {deed.owner} has come back with another UUID; create the pod again"
            for deed, found, _ in self.held()
            if deed.card == card and deed.given not in (None, (found.uuid, found.id))
        ]

    def has_deeds(self, card: str) -> bool:
        return bool(self._deeds.on(card))

    async def let_go(self) -> None:
        """Whoever has the driver now may replace our instances with others that look the same."""
        async with self._turn:
            self._deeds.disown()
            self.layouts, self._troubles = {}, {}

    async def tend(self, card: str, live: Collection[str], claims: Iterable[Claim]) -> None:
        """One round for one card. `live` are the UIDs of the pods that our watch shows as such."""
        async with self._turn:
            layout = await self._survey(card)
            claims = [each for each in claims if each.share.card == card]
            self._surplus[card] = sum(profiles.surplus(each.share, layout) for each in claims)
            for claim in claims:
                with suppress(ClusterError):
                    await self._adopt(claim, layout)
            places = {deed.place for deed in self._deeds.on(card)}
            self._troubles = {
                (other, place): each
                for (other, place), each in self._troubles.items()
                if other != card or place in places or self._clock() < each.until
            }
            # A driver that counts IDs up gives each its old one, if they come in the old order.
            for old in sorted(self._deeds.on(card), key=lambda deed: (deed.given or ("", 0))[1]):
                deed, trouble = self._current(old), self._troubles.get((card, old.place))
                if trouble and self._clock() < trouble.until:
                    continue
                with suppress(MigError, ClusterError):
                    if deed.owner.uid not in live and not await self._is_live(deed.owner):
                        await self._end(deed)
                    else:
                        await self._restore(deed)

    async def provide(self, owner: Owner, shares: Sequence[Share], by_uuid: bool) -> list[Held]:
        """All of them, or an `OSError` or a `ClusterError`.

        `by_uuid` is whether the kubelet will be told the instances' own UUIDs and device nodes.
        """
        async with self._turn:
            before = {(deed.card, deed.start) for deed in self._deeds if deed.owner == owner}
            deadline = self._clock() + self._patience
            try:
                deeds = [await self._patiently(owner, share, deadline) for share in shares]
            except (OSError, ClusterError):
                for deed in self._deeds:
                    if deed.owner == owner and (deed.card, deed.start) not in before:
                        with suppress(OSError):  # Then it goes once the pod has failed.
                            await self._survey(deed.card)
                            await self._dismantle(self._current(deed))
                            self._deeds.drop(deed)
                raise
            standing = {(each.deed.card, each.deed.start): each for each in self.held()}
            found = [standing.get((deed.card, deed.start)) for deed in deeds]
            if None in found:
                raise MigError("somebody has destroyed it meanwhile")
            for deed, partition, _ in filter(None, found):
                given = (partition.uuid, partition.id) if by_uuid else None
                self._deeds.put(deed._replace(given=given))
            return list(filter(None, found))

    async def _patiently(self, owner: Owner, share: Share, deadline: float) -> Deed:
        pause = 0.05
        while True:
            try:
                return await self._provide(owner, share)
            except _InUseError:
                if self._clock() + pause > deadline:
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1)

    async def _provide(self, owner: Owner, share: Share) -> Deed:
        await self._survey(share.card)
        for other in self._deeds.on(share.card):
            if other.place & share.place and (other.owner, other.place) != (owner, share.place):
                if await self._is_live(other.owner):
                    raise MigError(f"{other.owner} has an instance at {_units(other.place)}")
                await self._end(self._current(other))
        layout = self.layouts[share.card]
        profile = profiles.profile_for(share, layout)
        own = next((each for each in self._deeds.on(share.card) if each.place == share.place), None)
        if not profile or (own and own.profile != profile.id):
            raise MigError(f"the card has no such profile at {_units(share.place)}")
        units = numbers(share.place)
        deed = own or Deed(owner, share.card, profile.id, units[0], len(units))
        if not own and (theirs := deed.standing(layout)):
            if theirs.busy:
                raise _InUseError(f"a process still uses the instance at {_units(share.place)}")
            deed = deed._replace(borrowed=True)
        try:
            await self._build(deed)
        except MigError as error:
            self._note(deed, f"no instance can be made at {_units(deed.place)}: {error}", shun=True)
            raise
        return deed

    async def _adopt(self, claim: Claim, layout: Layout) -> None:
        """For a pod that the record lacks. What stands there is not of our making."""
        owner, share, given, by_uuid = claim
        if any(deed.place & share.place for deed in self._deeds.on(share.card)):
            return
        # The watch may still show a pod whose instance we have just destroyed.
        if (profile := profiles.profile_for(share, layout)) and await self._is_live(owner):
            units = numbers(share.place)
            deed = Deed(owner, share.card, profile.id, units[0], len(units))
            if not given and by_uuid and (found := deed.standing(layout)) and found.uuid:
                given = found.uuid, found.id
            self._deeds.put(deed._replace(given=given))
            log.info("Adopted the place of %s at %s of %s", owner, _units(deed.place), deed.card)

    async def _restore(self, deed: Deed) -> None:
        """The kubelet starts containers again from its own record, and does not ask us."""
        layout = self.layouts[deed.card]
        found = deed.standing(layout)
        if layout.profiles and not deed.borrowed and not (found and found.uuid):
            try:
                await self._build(deed)
            except MigError as error:
                self._note(deed, f"cannot rebuild the instance of {deed.owner}: {error}")
                raise
        self._troubles.pop((deed.card, deed.place), None)

    async def _build(self, deed: Deed) -> None:
        """From whatever part of it stands."""
        card, layout = deed.card, self.layouts[deed.card]
        found = deed.standing(layout)
        if not found:
            if any(profiles.place_of(each) & deed.place for each in layout.partitions):
                raise MigError("an instance that somebody else made is in the way")
            deed = self._deeds.put(deed._replace(made=Made.IF_BARE, id=None, borrowed=False))
            try:
                made = await self._driver.mig("create", card, deed.profile, deed.start, deed.size)
            except MigError:
                self._deeds.put(deed.disowned())
                raise
            deed = self._deeds.put(deed._replace(made=Made.YES, id=made))
        if deed.id is not None and not (found and found.computes):
            await self._driver.mig("fill", card, deed.id)
            found = deed.standing(await self._survey(card))
            log.info("Made an instance for %s at %s of %s", deed.owner, _units(deed.place), card)
        if not found or not found.uuid:
            raise MigError("no one compute instance fills the instance there")
        for other in self._deeds.on(card):
            named = other.given and (found.uuid == other.given[0] or found.id == other.given[1])
            if named and other.owner != deed.owner and await self._is_live(other.owner):
                await self._dismantle(deed)
                raise MigError(f"{other.owner} would take it for the one that it has lost")
        self._deeds.put(deed)

    async def _end(self, deed: Deed) -> None:
        try:
            # A pod that was deleted by force could open the next one's instance with its nodes.
            if await asyncio.to_thread(self._runs, deed.owner.uid):
                raise MigError("its containers still run")
            await self._dismantle(deed)
        except MigError as error:
            text = f"cannot yet destroy the instance of {deed.owner}, which has ended: {error}"
            self._note(deed, text)
            raise _InUseError(text) from None
        self._deeds.drop(deed)
        self._troubles.pop((deed.card, deed.place), None)

    async def _dismantle(self, deed: Deed) -> None:
        """It must have been compared with the card just now."""
        if deed.id is not None:
            await self._driver.mig("empty", deed.card, deed.id)
            self._deeds.put(deed._replace(made=Made.IF_BARE))
            await self._driver.mig("destroy", deed.card, deed.id)
            self._deeds.put(deed.disowned())
            # Until the next survey, it would be offered as somebody else's.
            layout = self.layouts[deed.card]
            rest = tuple(each for each in layout.partitions if each.id != deed.id)
            self.layouts[deed.card] = layout._replace(partitions=rest)
            log.info("Destroyed the instance of %s on %s", deed.owner, deed.card)

    async def _survey(self, card: str) -> Layout:
        try:
            layout = _LAYOUT.validate_python(await self._driver.mig("survey", card))
        except MigError as error:
            raise DriverError(f"cannot read its MIG instances: {error}") from None
        self._deeds.see(card, layout)
        self.layouts[card] = layout
        return layout

    def _current(self, deed: Deed) -> Deed:
        return next(each for each in self._deeds.on(deed.card) if each.start == deed.start)

    def _note(self, deed: Deed, text: str, shun: bool = False) -> None:
        old = self._troubles.get((deed.card, deed.place))
        pause = min(old.pause * 2, _LONGEST_PAUSE) if old else 1.0
        until = self._clock() + (_SHUNNED_SECONDS if shun else pause)
        self._troubles[deed.card, deed.place] = _Trouble(text, until, pause)


def _units(place: int) -> str:
    first, *rest = numbers(place)
    return f"units {first} to {rest[-1]}" if rest else f"unit {first}"
