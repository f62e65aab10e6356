"""The waiting pods that kube-scheduler does not bring to us.

kube-scheduler tries every pod that it has refused again whenever any pod comes or goes, so a long
queue in it slows all. Past a window, admission leaves new pods outside, behind a scheduling gate.
They wait in their lines as the others do, and are let in when they get a seat, or when the window
has space. A pod that kube-scheduler's own filters turn down everywhere does not reach us either.
"""

import heapq
from itertools import islice

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import BUSY, Reason, Refusal, nearest_miss
from hami_operator.model.rosters import takes_part
from hami_operator.scheduling.effects import LetIn
from hami_operator.scheduling.evidence import host_test
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Line, Lines
from hami_operator.scheduling.misses import beyond_hosts, card_refusals
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import Search, mapped, passing
from hami_operator.scheduling.volumes import Volumes

ENLISTED_PER_ROUND = 256
MOST_ENTERING = 256
WORDING_SECONDS, SECONDS_PER_LINE = 15, 0.1
"""How long a line's reason stands, at least, before it is worked out again over all nodes."""

_PASSING = BUSY | {Reason.KEPT}
"""A full cluster gives these by turns, which is not worth a write to every pod."""


class Window:
    def __init__(
        self, ledger: Ledger, planner: Planner, lines: Lines, keeper: Keeper, volumes: Volumes
    ) -> None:
        self._volumes = volumes
        self._ledger, self._planner, self._lines, self._keeper = ledger, planner, lines, keeper
        self._outside: list[tuple[object, int, str]] = []
        """A heap of places, some of whose pods have left."""
        self._entering: set[str] = set()

    def enlist(self) -> Search[None]:
        """Put some of the pods that we have only heard of through the watch in their lines."""
        unheard = self._ledger.unheard
        yield from mapped(self._enlist, list(islice(unheard, ENLISTED_PER_ROUND)))

    def _enlist(self, uid: str) -> None:
        self._ledger.unheard.pop(uid, None)
        books, now = self._ledger.books, self._keeper.now
        pod = books.pods.get(uid)
        if not pod or uid in books.charges or not takes_part(pod):
            return
        if pod.hosts.unmodelled:
            self._volumes.notice(pod)
        waiter = self._ledger.books.waiting.get(uid)
        # Its volumes may be what is wrong, and then room would be kept for it in vain.
        if not (waiter or pod.outside or (pod.refused and not pod.hosts.unmodelled)):
            return
        line = self._lines.line_for(pod, now)
        known = waiter and (waiter.line == line.number or not pod.outside)
        # What it was told as a member of a group is out of date once it stands alone.
        stale = pod.outside and pod.group and not line.group and uid not in books.seats
        refusal = waiter.refusal if waiter and known and not stale else self._first_word(line, pod)
        self._lines.enlist(line, pod, refusal)
        if pod.outside:
            place = self._planner.entitlement.turn(pod), self._ledger.books.waiting[uid].ticket, uid
            heapq.heappush(self._outside, place)
            if not line.group and line.told in (None, Refusal(Reason.UNTRIED)):
                line.told = refusal
                self._lines.untold.add(line)

    def _first_word(self, line: Line, pod: Pod) -> Refusal:
        if pod.problem:
            return Refusal(Reason.BAD_REQUEST, pod.problem)
        if line.group and pod.group:
            run = run_of(self._ledger.books, pod, self._keeper.now)
            forming = Refusal(Reason.GROUP_FORMING, pod.group.name)
            return run.refusal or line.refusals.get(run.party) or forming
        return (line.told or Refusal(Reason.UNTRIED)) if pod.outside else Refusal(Reason.NO_HOST)

    def fill(self) -> None:
        """kube-scheduler sees only the pods inside, and may know better than we do."""
        if not self._outside:
            return
        books, size = self._ledger.books, self._keeper.tuning.window
        self._entering = {uid for uid in self._entering if _outside(books, uid)}
        space = min(size - books.inside, MOST_ENTERING) if size else MOST_ENTERING
        while self._outside and len(self._entering) < space:
            uid = heapq.heappop(self._outside)[2]
            if (pod := _outside(books, uid)) and uid not in self._entering:
                self._entering.add(uid)
                self._ledger.effects.append(LetIn(pod))
        if len(self._outside) > 2 * len(books.waiting) + 64:
            self._outside = sorted({each for each in self._outside if _outside(books, each[2])})

    @property
    def is_due(self) -> bool:
        return any(self._keeper.now >= line.told_until for line in self._lines.untold)

    def work(self) -> Search[bool]:
        """Work out why the pods outside wait, as kube-scheduler's calls do for those inside."""
        lines = self._lines
        for line in [each for each in lines.untold if self._keeper.now >= each.told_until]:
            lines.untold.discard(line)
            if (head := lines.after(line)) and not line.pod.problem:
                rest = max(WORDING_SECONDS, SECONDS_PER_LINE * len(lines))
                line.told_until = self._keeper.now + rest
                found = yield from self._reason(self._ledger.books.waiting[head[2]].pod)
                if not (line.told and line.told.reason in BUSY and found.reason in _PASSING):
                    line.told = found
                if line.told.reason is Reason.KEPT:
                    lines.untold.add(line)  # Nothing stirs the line when kept room is taken.
                yield from self._tell(line)
        return True

    def _reason(self, pod: Pod) -> Search[Refusal]:
        books = self._ledger.books
        test = yield from host_test(books, pod, self._planner.census)
        carded = (name for name, book in books.nodes.items() if not book.node.gpuless)
        hosts = yield from passing(test.passes, carded)
        miss = nearest_miss((yield from card_refusals(books, pod, self._planner, hosts)))
        miss = yield from beyond_hosts(books, pod, self._planner, hosts, miss)
        has_cards = any(card.vendor == pod.vendor for card in books.tree.cards)
        return miss if has_cards else Refusal(Reason.UNREGISTERED)

    def _tell(self, line: Line) -> Search[None]:
        def tell(uid: str) -> None:
            books = self._ledger.books
            if line.told and _outside(books, uid) and uid not in books.seats:
                self._keeper.reword(uid, line.told)

        if line.told != line.last_told:
            line.last_told = line.told
            yield from mapped(tell, [uid for *_, uid in line.places])


def _outside(books: Snapshot, uid: str) -> Pod | None:
    pod = books.pods.get(uid)
    return pod if pod and pod.outside and takes_part(pod) else None
