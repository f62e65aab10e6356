"""Starting a reconciler for each term of leadership, and ending it with the term."""

import asyncio
import gc
import logging
from collections.abc import Mapping

from hami_operator.cluster.api import ClusterError
from hami_operator.model.accounts import Account
from hami_operator.reconciler.accounting import run_meter
from hami_operator.reconciler.publishing import publish
from hami_operator.reconciler.reconciling import Reconciler
from hami_operator.reconciler.term import NotNow, Parts, Term

log = logging.getLogger(__name__)

WAIT_SECONDS = 20
_POLL_SECONDS = 0.02


class Leader:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._reconciler: Reconciler | None = None

    @property
    def leading(self) -> bool:
        return self._reconciler is not None and self._reconciler.term.current

    @property
    def accounts(self) -> Mapping[str, Account]:
        return self._reconciler.accountant.accounts if self._reconciler else {}

    async def reconciler(self) -> Reconciler:
        """Waits a while for one. An error would put the pod into kube-scheduler's back-off."""
        for _ in range(int(WAIT_SECONDS / _POLL_SECONDS)):
            if self._reconciler and self.leading and self._parts.fresh:
                return self._reconciler
            await asyncio.sleep(_POLL_SECONDS)
        if self.leading:
            raise NotNow("our view of the cluster is out of date; see the operator's log")
        raise NotNow("this replica does not lead yet; see the operator's log")

    async def run(self) -> None:
        while True:
            if (name := self._parts.leadership.term) and self._parts.fresh:
                await self._serve(Term(self._parts, name))
                # A term's parts refer to each other, and the collector visits old objects rarely.
                gc.collect()
            await asyncio.sleep(5 * _POLL_SECONDS)

    async def _serve(self, term: Term) -> None:
        reconciler = Reconciler(term)
        try:
            term.spawn(publish(term))
            term.spawn(run_meter(term))
            await reconciler.take_over()
            log.info("Leading")
            self._reconciler = reconciler
            await reconciler.run()
            log.info("No longer leading")
        except ClusterError as error:
            log.warning("Cannot lead: %s", error)
            await asyncio.sleep(0.5)
        except Exception:
            log.exception("The reconciler failed, and starts afresh from the API server's state")
            await asyncio.sleep(0.5)
        finally:
            self._reconciler = None
            await term.end()
