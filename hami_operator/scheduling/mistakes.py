"""What is written in a queue and has no effect, in words with a remedy."""

from collections.abc import Iterable, Iterator

from immutables import Map

from hami_operator.model.accounts import Problem
from hami_operator.model.books import Snapshot
from hami_operator.model.guarantees import guarantor
from hami_operator.model.parts import in_cards
from hami_operator.model.queues import Pool, Queue
from hami_operator.model.tree import Tree

_MOST_NAMED = 5


def problems(books: Snapshot, queue: Queue) -> Iterator[Problem]:
    """The gravest come first."""
    tree = books.tree
    yield from _of_parent(tree, queue)
    if lost := sorted(s for s in tree.wanted[queue.name] if tree.owners[s] != queue.name):
        taken = _some(f"{space} (in {tree.owners[space]})" for space in lost)
        yield Problem(
            "NamespaceTaken",
            f"An older queue has the namespace {taken}. Take it out of one of the two queues.",
        )
    for number in range(len(queue.entries)):
        pools = (pool for pool in tree.pools[queue.name] if pool.number == number)
        yield from _of_entry(tree, _judged(list(pools)))
    yield from _of_firm_loans(books, queue)
    # Without the right to list namespaces, a reader knows none.
    if books.namespaces and (absent := [s for s in queue.namespaces if s not in books.namespaces]):
        yield Problem(
            "NamespaceMissing",
            f"There is no namespace {_some(absent)}. Create it, or correct spec.namespaces.",
        )


def _of_parent(tree: Tree, queue: Queue) -> Iterator[Problem]:
    if not queue.parent or len(tree.paths[queue.name]) > 1:
        return
    if queue.parent not in tree.queues:
        yield Problem(
            "ParentMissing",
            f"There is no GpuQueue {queue.parent}, so this queue counts as having no parent. "
            "Create it, or correct spec.parent.",
        )
    else:
        yield Problem(
            "ParentCycle",
            f"Its parent {queue.parent} is also its descendant, so this queue counts as having no "
            "parent. Remove spec.parent from one queue of the cycle.",
        )


def _judged(pools: list[Pool]) -> Pool:
    """Of one entry's pools, the default vendor's or else the best served.

    An entry is seldom meant for every vendor that it matches, so a few more cards are no mistake.
    """
    return max(pools, key=lambda pool: (not pool.vendor, pool.guaranteed))


def _of_entry(tree: Tree, pool: Pool) -> Iterator[Problem]:
    entry = f"cards[{pool.number}] ({pool.entry.model or 'any model'})"
    if not pool.models and any(map(pool.entry.matches, tree.capacity)):
        yield Problem(
            "EntryHidden",
            f"{entry} has no effect, as earlier entries count every card that it matches. "
            "Move it above them, or remove it.",
        )
    elif not pool.models:
        remedy = "Add nodes with cards that the operator can share."
        if tree.capacity:
            names = sorted({model.name for model in tree.capacity})
            remedy = f"Name one of {_some(names)}, or add such cards."
        yield Problem("NoSuchCard", f"{entry} matches no card in the cluster. {remedy}")
    elif pool.guaranteed < pool.entry.guaranteed:
        parent = guarantor(tree.queues, tree.paths[pool.queue])
        source = f"the guarantee of {parent}" if parent else "the cluster"
        remedy = f"raise that of {parent}" if parent else "add cards"
        whose = f" of the {pool.vendor} cards" if pool.vendor else ""
        yield Problem(
            "GuaranteeBeyondParent" if parent else "GuaranteeBeyondCluster",
            f"{entry} guarantees {in_cards(pool.entry.guaranteed)}, and {source} has only "
            f"{in_cards(pool.guaranteed)}{whose} left for it. Lower this guarantee or another "
            f"queue's, or {remedy}.",
        )


def _of_firm_loans(books: Snapshot, queue: Queue) -> Iterator[Problem]:
    """Such pods start only within the guarantee, but it may have come later or been lowered."""
    tree = books.tree
    spaces = (space for space in tree.wanted[queue.name] if tree.owners[space] == queue.name)
    totals = [each for space in spaces for each in books.use.namespaces.get(space, Map()).items()]
    for pool in tree.pools[queue.name]:
        firm = sum(n for (model, loose), n in totals if model in pool.models and not loose)
        if firm > pool.entry.guaranteed:
            yield Problem(
                "LoansNotPreemptible",
                f"Pods that are not preemptible use more {pool.title or 'of its'} cards than "
                f"the {in_cards(pool.entry.guaranteed)} guaranteed, and no other queue can take "
                "those back. Delete some of these pods, or raise the guarantee.",
            )


def _some(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
