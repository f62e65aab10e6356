"""Reading the claims and volumes of a few waiting pods."""

import asyncio
import logging
from collections.abc import Sequence

from hami_operator.cluster.api import Api, ClusterError, path
from hami_operator.formats import Json, is_name, volumes
from hami_operator.model.hosts import Reach
from hami_operator.model.pods import Pod
from hami_operator.reconciler.term import pod_path

log = logging.getLogger(__name__)

PARALLEL_PODS = 8
_STORAGE = "storage.k8s.io/v1"
_HOLDING = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


class VolumeReader:
    """For one effect. It remembers what it has read, since pods share classes and claims."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._lanes, self._listing = asyncio.Semaphore(PARALLEL_PODS), asyncio.Lock()
        self._found: dict[str, Json | None] = {}
        self._mounted: dict[str, set[str]] = {}

    async def read(self, pods: Sequence[Pod]) -> dict[str, Reach | None]:
        """By UID. None where we cannot be sure, and nothing where a call failed."""
        answers: dict[str, Reach | None] = {}

        async def answer(pod: Pod) -> None:
            try:
                async with self._lanes:
                    answers[pod.uid] = await self._of_pod(pod)
            except ClusterError as error:
                log.warning("Cannot read the volumes of pod %s: %s", pod.key, error)

        await asyncio.gather(*map(answer, pods))
        return answers

    async def _of_pod(self, pod: Pod) -> Reach | None:
        body = await self._api.get(pod_path(pod))
        if (claims := volumes.claims_of(body)) is None:
            return None
        reach: Reach = ()
        for name, owner in claims.items():
            claim = await self._find("persistentvolumeclaims", name, pod.namespace)
            if not (claim and volumes.is_usable(claim, owner)):
                return None
            alone = "ReadWriteOncePod" in claim["spec"]["accessModes"]
            if alone and name in await self._in_use(pod.namespace):
                return None
            if (more := await self._of_claim(claim)) is None:
                return None
            reach += more
        return reach

    async def _of_claim(self, claim: Json) -> Reach | None:
        if name := claim["spec"].get("volumeName"):
            volume = await self._find("persistentvolumes", name)
            return volumes.volume_reach(volume) if volume and volumes.is_bound(claim) else None
        name = claim["spec"].get("storageClassName")
        if not (name and (kind := await self._find("storageclasses", name, group=_STORAGE))):
            return None
        # A driver's name has no slash, and the names of other provisioners do.
        source = kind["provisioner"]
        driver = None if "/" in source else await self._find("csidrivers", source, group=_STORAGE)
        return volumes.provisioning_reach(claim, kind, driver)

    async def _find(
        self, plural: str, name: str, namespace: str = "", group: str = ""
    ) -> Json | None:
        if not is_name(name):
            return None
        if (where := path(plural, namespace, name, group)) not in self._found:
            self._found[where] = await self._api.find(where)
        return self._found[where]

    async def _in_use(self, namespace: str) -> set[str]:
        async with self._listing:
            if namespace not in self._mounted:
                names: set[str] = set()
                async for page in self._api.pages(path("pods", namespace), fieldSelector=_HOLDING):
                    names.update(*map(volumes.mounted, page["items"]))
                self._mounted[namespace] = names
        return self._mounted[namespace]
