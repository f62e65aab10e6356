"""The pods that controllers make in the place of those that we have moved, or evicted as idle."""

from hami_operator.model.allocations import Grant
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.placement.soundness import is_sound
from hami_operator.scheduling import effects
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Lines
from hami_operator.scheduling.vacancies import earlier_heirs, vacancy_for


class Heirs:
    def __init__(self, ledger: Ledger, lines: Lines, keeper: Keeper) -> None:
        self._ledger, self._lines, self._keeper = ledger, lines, keeper

    def meet(self, pod: Pod) -> Pod:
        """A pod as kube-scheduler brings it, perhaps before our watch has shown it."""
        ledger = self._ledger
        ledger.note_newcomer(pod)
        self.welcome()
        return ledger.as_known(pod)

    def welcome(self) -> None:
        """Each new pod fills one of its owner's vacancies."""
        ledger = self._ledger
        while ledger.newcomers:
            first = ledger.newcomers.pop(next(iter(ledger.newcomers)))
            pod, books = ledger.books.pods.get(first.uid, first), ledger.books
            if pod.owner in books.vacancies and not ledger.is_gone(pod.uid):
                self._fill(pod)

    def take_over(self) -> None:
        """Vacancies that have been filled under an earlier leader, or while there was none."""
        self._ledger.newcomers = {pod.uid: pod for pod in earlier_heirs(self._ledger.books)}
        self.welcome()

    def _fill(self, pod: Pod) -> None:
        ledger, books = self._ledger, self._ledger.books
        vacancy = vacancy_for(books, pod)
        berths = books.seats_of(vacancy)
        if berths and pod.gated:  # It is new again once that gate is lifted.
            return
        self._keeper.close(vacancy)
        if pod.node or pod.meek or pod.uid in books.seats or pod.terminating or not pod.ours:
            return
        if not berths:
            ledger.make_meek(pod)
            ledger.effects.append(effects.MarkMeek(pod))
        elif seat := _inherited(books, berths[0], pod):
            line = self._lines.line_for(pod, self._keeper.now)
            self._lines.enlist(line, pod, Refusal(Reason.PREEMPTING, seat.node))
            self._keeper.bequeath(seat, vacancy.awaited)


def _inherited(books: Snapshot, berth: Charge, pod: Pod) -> Charge | None:
    """None if the pod asks for something else, as after a change to its template."""
    asks = pod.request.asks
    if pod.problem or pod.group or len(asks) != len(berth.allocation):
        return None
    grants = (Grant(ask.container, g.shares) for ask, g in zip(asks, berth.allocation, strict=True))
    seat = Charge.of(pod, berth.node, tuple(grants), Stage.PROMISED)
    return seat if is_sound(NodeBook.of(books.book(seat.node).node, [seat]), seat) else None
