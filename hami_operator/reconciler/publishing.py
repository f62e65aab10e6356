"""Keeping the leader's version and settings where `kubectl hami` reads them."""

import asyncio
import logging

from hami_operator import __version__
from hami_operator.cluster.api import ClusterError, path
from hami_operator.formats import publication
from hami_operator.reconciler.term import Term

log = logging.getLogger(__name__)

REFRESH_SECONDS = 60
"""A `kubectl replace` of the manifests empties the ConfigMap."""


async def publish(term: Term) -> None:
    settings = term.parts.settings
    where = path("configmaps", settings.namespace, publication.CONFIG_MAP)
    data = publication.encode(__version__, vars(settings))
    while True:
        try:
            # The API server stores nothing for a patch that changes nothing.
            await term.api.patch(where, {"data": data})
        except ClusterError as error:
            log.warning("Cannot publish the settings: %s", error)
        await asyncio.sleep(REFRESH_SECONDS)
