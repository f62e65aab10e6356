"""`fit`'s searches on the nodes that the screen cannot decide: how many, and what they found."""

from collections.abc import Hashable
from functools import cached_property

from hami_operator.model.allocations import Allocation
from hami_operator.model.refusals import Refusal
from hami_operator.placement.assigning import CardWaste
from hami_operator.placement.fit import MOST_WORK, search
from hami_operator.placement.screen import Screen
from hami_operator.placement.table import OfNode

MOST_QUESTIONS, MOST_ANSWERS = 512, 250_000

Answers = dict[Hashable, Refusal | None]
"""By the state of a node. None means that the pod fits."""


class Memo:
    """The answers for each request and allowance. Those asked for longest ago are dropped first."""

    def __init__(self) -> None:
        self._questions: dict[Hashable, Answers] = {}

    def __contains__(self, question: Hashable) -> bool:
        return question in self._questions

    def answers(self, question: Hashable) -> Answers:
        answers = self._questions.pop(question, {})
        if len(answers) > MOST_ANSWERS // 4:
            answers = {}
        others = self._questions
        while len(others) >= MOST_QUESTIONS or sum(map(len, others.values())) > MOST_ANSWERS:
            del others[next(iter(others))]
        others[question] = answers
        return answers


class Searches:
    """Those of one call, which together get the work of one `fit`.

    The first always gets all of it, and nodes in the same state are not searched again. So a call
    that gave up gets further each time that it is repeated.
    """

    def __init__(self, memo: Memo, screen: Screen) -> None:
        self._memo, self._screen = memo, screen
        request = screen.request
        self._question = request.asks, request.selector, request.policy, screen.allowance
        self._asked_before = self._question in memo
        self._states = screen.candidates.nodes[OfNode.STATE]
        self.work_left = MOST_WORK
        self.gave_up = False

    def settle(self, positions: list[int]) -> dict[int, Refusal | None]:
        """The answers for these candidates, without those that there was no work left for."""
        found = {}
        for at in positions:
            key = self._key(at)
            if not self.gave_up and key not in self._answers:
                self.allocate(at)
            if key in self._answers:
                found[at] = self._answers[key]
        return found

    def is_refused(self, at: int) -> bool:
        """Whether an earlier search said so. The usual pod has none, and adds no question."""
        return self._asked_before and self._answers.get(self._key(at)) is not None

    def allocate(self, at: int, waste: CardWaste | None = None) -> Allocation | None:
        """None if the pod does not fit, or if `gave_up` is now set."""
        screen, most = self._screen, self.work_left
        if most <= 0:
            self.gave_up = True
            return None
        book = screen.candidates.book(at)
        result, work, cut_short = search(book, screen.request, screen.allowance, waste, most)
        self.work_left -= work
        if not isinstance(result, Refusal):
            # Only the plain order's success is sure to be repeated by a later search.
            if waste is None:
                self._answers[self._key(at)] = None
            return result
        if cut_short and most < MOST_WORK:
            self.gave_up = True
        else:
            self._answers[self._key(at)] = result
            self._asked_before = True
        return None

    def _key(self, at: int) -> Hashable:
        state, unwanted = self._states.item(at), self._screen.unwanted
        return state if unwanted is None else (state, unwanted[at].tobytes())

    @cached_property
    def _answers(self) -> Answers:
        return self._memo.answers(self._question)
