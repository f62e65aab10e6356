"""Reading what the operator reads just before a move, so as to print none that it would refuse."""

from collections.abc import Callable
from functools import cache

from hami_operator.console.client import (
    LIMIT_RANGES,
    PODS,
    QUOTAS,
    STATEFUL_SETS,
    Client,
    Forbidden,
    Resource,
)
from hami_operator.formats import Json, remaking
from hami_operator.formats.consent import controller
from hami_operator.formats.pods import LIVE
from hami_operator.model.pods import Pod


class Remaking:
    """What the user may not read is noted, and taken to be no obstacle."""

    def __init__(self, client: Client, note: Callable[[str], None]) -> None:
        self._client, self._note = client, cache(note)
        self._find, self._items = cache(client.find), cache(self._list)
        self._pods = cache(self._by_uid)

    def obstacle(self, pod: Pod) -> str:
        """Why it might not come back the same. Empty if it would."""
        if not (body := self._pods(pod.namespace).get(pod.uid)):
            return ""
        return (
            remaking.by_quotas(body, self._items(QUOTAS, pod.namespace))
            or remaking.by_limit_ranges(body, self._items(LIMIT_RANGES, pod.namespace))
            or self._by_owner(body, pod.namespace)
        )

    def _by_owner(self, body: Json, namespace: str) -> str:
        if (owner := controller(body["metadata"])).get("kind") == "StatefulSet":
            try:
                found = self._find(STATEFUL_SETS, owner["name"], namespace)
                return remaking.by_stateful_set(body, found)
            except Forbidden as error:
                self._miss(error)
        return ""

    def _by_uid(self, namespace: str) -> dict[str, Json]:
        bodies = self._list(PODS, namespace, fieldSelector=LIVE)
        return {body["metadata"]["uid"]: body for body in bodies}

    def _list(self, resource: Resource, namespace: str, **params: str) -> list[Json]:
        try:
            return list(self._client.items(resource, namespace, **params))
        except Forbidden as error:
            self._miss(error)
            return []

    def _miss(self, error: Forbidden) -> None:
        self._note(f"To check that moved pods would come back the same, {error}.")
