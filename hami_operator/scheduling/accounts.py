"""Each queue's standing, for its status, the series and `kubectl hami`.

It is worked out from what the API server stores, so every reader comes to the same figures.
"""

from hami_operator.model.accounts import Account, Balance
from hami_operator.model.books import Snapshot
from hami_operator.scheduling.demand import Demand, demands
from hami_operator.scheduling.mistakes import problems
from hami_operator.scheduling.slices import Search


def accounts(books: Snapshot) -> Search[dict[str, Account]]:
    """By name, in order. `slices.finish` runs it in one go."""
    tree, found = books.tree, {}
    wanted = yield from demands(books)
    for name, queue in sorted(tree.queues.items()):
        demand = wanted.get(name) or Demand()
        # Without the right to list namespaces, a reader knows none.
        own = (
            space
            for space in tree.wanted[name]
            if tree.owners[space] == name and (space in books.namespaces or not books.namespaces)
        )
        balances = tuple(
            Balance(pool, books.use.of(pool), demand.waiting[pool], demand.unmet[pool])
            for pool in tree.pools[name]
        )
        faults = tuple(problems(books, queue))
        found[name] = Account(queue, tuple(sorted(own)), balances, demand.pods, faults)
        yield
    return found
