"""Disruption budgets, as the Eviction API applies them."""

from collections.abc import Mapping

from hami_operator.model.books import Snapshot
from hami_operator.model.disruptions import Budget
from hami_operator.model.pods import Pod
from hami_operator.model.selectors import selects


def charged_budgets(books: Snapshot, pod: Pod) -> list[Budget]:
    """Those that the pod's eviction counts against."""
    if pod.terminating or not pod.started or pod.namespace not in books.budgets:
        return []
    covering = [
        budget
        for budget in books.budgets[pod.namespace].values()
        if budget.selector is not None and selects(budget.selector, pod.labels)
    ]
    return [] if len(covering) == 1 and covering[0].frees_unready and not pod.ready else covering


def spend(books: Snapshot, taken: Mapping[Budget, int]) -> Snapshot:
    for budget, count in taken.items():
        books = books.with_budget(budget._replace(allowed=budget.allowed - count))
    return books
