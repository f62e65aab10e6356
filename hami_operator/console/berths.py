"""Room that looks free, and is kept for the replacement of a pod that was moved."""

import math
from collections.abc import Collection

from hami_operator.console.surveys import Survey
from hami_operator.console.text import natural, some
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.reservations import Vacancy, stands_for
from hami_operator.scheduling.claims import VACANCY_SECONDS
from hami_operator.scheduling.plans import Plan


def _berths(books: Snapshot) -> list[Charge]:
    vacancies = (each for each in books.reservations.values() if isinstance(each, Vacancy))
    return [berth for each in vacancies for berth in books.seats_of(each)]


def without_berths(books: Snapshot) -> Snapshot:
    """The same books if they have none."""
    for berth in _berths(books):
        books = books.without_reservation(books.seats[berth.pod.uid].party)
    return books


def in_the_way(books: Snapshot, plan: Plan) -> list[Charge]:
    """Of a plan that works only without berths. One elsewhere takes its part of a quota."""
    berths, nodes = _berths(books), {each.node for each in (*plan.seats, *plan.berths)}
    return [each for each in berths if each.node in nodes] or berths


def kept_words(survey: Survey, berths: Collection[Charge]) -> str:
    victims = {stands_for(each.pod) for each in berths}
    # Nothing records when a pod went, but the one that it made way for was bound just after.
    bound = {
        each.victim: pod.bound_at
        for pod in survey.books.pods.values()
        for each in pod.replacements
        if each.victim in victims and each.victim not in survey.books.pods
    }
    when = f"{VACANCY_SECONDS} s after that pod has gone"
    if victims <= bound.keys():
        left = max(bound.values()) + VACANCY_SECONDS - survey.now.timestamp()
        when = f"within {max(1, math.ceil(left))} s"
    nodes = some(sorted({each.node for each in berths}, key=natural))
    return (
        f"room on {nodes} is kept for the replacement of a pod that was moved; "
        f"if none comes, it is given up {when}"
    )
