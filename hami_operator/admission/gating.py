"""Which new pods start outside kube-scheduler, behind our gate. `scheduling.window` says why.

A gate can be set only now, and costs a write to lift. So it is left off a pod that will probably
find room at once. That is a guess, and a wrong one is cheap: the leader lets in any pod that fits.
"""

from collections import Counter, deque
from typing import NamedTuple

from hami_operator.admission.prospects import is_promising
from hami_operator.formats import Json, gates
from hami_operator.formats.pods import read_pod
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.settings import OperatorSettings

PASS_SECONDS = 5
"""A pod that the watch has not shown by then was refused by a later step of admission."""
DOUBT_SECONDS = 60
MOST_GUESSES = 20_000
_STEM, _SUFFIX = 58, 5
"""The API server makes a name from so much of `generateName`, and so many random letters."""


_Key = tuple[str, str]
"""A namespace and a name. A pod has no UID yet, and a name still to be made ends in a star."""


class _Pass(NamedTuple):
    until: float
    cards: int
    guessed: bool
    routed: bool


class _Passes:
    """The pods that we have let pass, and that the watch has yet to show."""

    def __init__(self) -> None:
        self.count = 0
        self.cards: Counter[str] = Counter()
        """By namespace."""
        self._open: dict[_Key, deque[_Pass]] = {}
        self._ends: deque[tuple[float, _Key]] = deque()

    def newest(self, key: _Key) -> _Pass | None:
        return self._open[key][-1] if key in self._open else None

    def add(self, key: _Key, given: _Pass) -> None:
        self._open.setdefault(key, deque()).append(given)
        self._ends.append((given.until, key))
        self.count += 1
        self.cards[key[0]] += given.cards

    def take(self, key: _Key) -> _Pass | None:
        if not (some := self._open.get(key)):
            return None
        oldest = some.popleft()
        if not some:
            del self._open[key]
        self.count -= 1
        self.cards -= Counter({key[0]: oldest.cards})
        return oldest

    def expire(self, now: float) -> None:
        while self._ends and self._ends[0][0] <= now:
            key = self._ends.popleft()[1]
            if key in self._open and self._open[key][0].until <= now:
                self.take(key)


class Door:
    """Each replica has its own, which sees the others' pods through the watch."""

    def __init__(self, settings: OperatorSettings) -> None:
        self._defaults, self._size = settings.defaults, settings.window_pods
        self._passes = _Passes()
        self._guesses: deque[str] = deque(maxlen=MOST_GUESSES)
        """The UIDs of pods that passed a full window, until kube-scheduler has tried them."""
        self._misses: deque[tuple[str, float]] = deque(maxlen=self._size)

    def receive(self, body: Json, books: Snapshot, now: float, routed: bool) -> None:
        """Add our gate to an admitted pod, if it is to wait outside.

        `routed`: this call has changed its scheduler, which a second call for it does not.
        """
        pod = read_pod(body, self._defaults)
        if pod.outside and not pod.ours:
            # It is a copy, or another webhook has sent it elsewhere. Nobody would let it in.
            gates.remove(body["spec"])
        if pod.outside or not (self._size and pod.ours and pod.request.asks):
            return
        passes = self._passes
        passes.expire(now)
        name = pod.name or f"{body['metadata'].get('generateName', '')[:_STEM]}*"
        # Without a name, a second call looks like a sibling's first, unless those need routing.
        if (last := passes.newest((pod.namespace, name))) and (pod.name or last.routed > routed):
            return
        full = books.inside + passes.count >= self._size
        if full and (self._is_in_doubt(books, now) or not is_promising(books, pod, passes.cards)):
            gates.add(body["spec"])
        elif not pod.gated:
            given = _Pass(now + PASS_SECONDS, pod.request.devices, full, routed)
            passes.add((pod.namespace, name), given)

    def see(self, pod: Pod) -> None:
        """The watch shows it for the first time, so from now on the books count it."""
        for name in () if pod.outside or pod.gated else (pod.name, f"{pod.name[:-_SUFFIX]}*"):
            if found := self._passes.take((pod.namespace, name)):
                # A group's first members are refused even if there is room.
                if found.guessed and not pod.group:
                    self._guesses.append(pod.uid)
                return

    def _is_in_doubt(self, books: Snapshot, now: float) -> bool:
        """Room may be kept for others, or ruled out by a volume. Then guesses keep going wrong."""
        while self._guesses:
            if (pod := _unbound(books, self._guesses[0])) and not pod.refused:
                break
            self._guesses.popleft()
            if pod:
                self._misses.append((pod.uid, now + DOUBT_SECONDS))
        return len(self._misses) == self._size and all(
            now < until and _unbound(books, uid) for uid, until in self._misses
        )


def _unbound(books: Snapshot, uid: str) -> Pod | None:
    pod = books.pods.get(uid)
    return pod if pod and not pod.node else None
