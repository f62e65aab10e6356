"""Writing one node's GpuReport, for the agent and the sandbox."""

from collections.abc import Mapping

from hami_operator.cluster.api import Api, path
from hami_operator.formats import reports
from hami_operator.model.activity import Activity

_ALL = path(reports.PLURAL, group=f"{reports.GROUP}/{reports.VERSION}")


class StoredReport:
    def __init__(self, api: Api, node: str) -> None:
        self._api, self._node, self._path = api, node, f"{_ALL}/{node}"
        self._version: str | None = None
        """Empty if there is no report, and None if we cannot be sure."""

    async def read(self) -> dict[str, Activity]:
        body = await self._api.find(self._path)
        self._version = body["metadata"]["resourceVersion"] if body else ""
        return reports.read_activities(body or {})

    async def write(self, node_uid: str, pods: Mapping[str, Activity]) -> None:
        """It names a version, so a write that timed out cannot land on top of a later one."""
        if self._version is None:
            await self.read()
        body = reports.report_body(self._node, node_uid, pods)
        version, self._version = self._version, None
        if version:
            body["metadata"]["resourceVersion"] = version
            stored = await self._api.put(self._path, body)
        else:
            stored = await self._api.post(_ALL, body)
        self._version = stored["metadata"]["resourceVersion"]
