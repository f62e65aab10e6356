"""A group's members that have succeeded. They count towards its minimum, but leave our watch."""

from hami_operator.cluster.api import path
from hami_operator.formats import names
from hami_operator.formats.pods import count_groups
from hami_operator.model.pods import Group
from hami_operator.reconciler.term import Term


async def count_finished(term: Term, group: Group) -> None:
    """Enters them in the books. Raises `ClusterError`."""
    bodies = await term.api.items(
        path("pods", group.namespace),
        labelSelector=f"{names.GROUP_LABEL}={group.name}",
        fieldSelector="status.phase=Succeeded",
    )
    async with term.parts.cache.edit() as ledger:
        ledger.count_finished(group.key, count_groups(bodies))
