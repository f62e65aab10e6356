"""Asking the operator for moves. It plans them again, keeps the room and evicts."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus

from hami_operator.console import AccessError, surveying
from hami_operator.console.client import PODS, STRATEGIC, Client, Forbidden, Refused
from hami_operator.console.defrag.progress import Progress
from hami_operator.console.following import follow
from hami_operator.console.remedies import kubectl
from hami_operator.console.text import counted
from hami_operator.formats import Json, names
from hami_operator.formats.limits import Defaults
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import stands_for
from hami_operator.scheduling.plans import Plan

Say = Callable[[str], None]


class Applier:
    def __init__(
        self, client: Client, defaults: Defaults, seconds: int, say: Say, warn: Say
    ) -> None:
        self._client, self._defaults, self._seconds = client, defaults, seconds
        self._say, self._warn = say, warn

    def apply(self, plan: Plan, progress: Progress) -> str:
        """Returns why it has not come to its end, if so."""
        client, berths = self._client, {stands_for(each.pod): each.node for each in plan.berths}
        ways = {v.pod: f"{progress.waiter.uid}/{berths[v.pod.uid]}" for v in plan.victims}
        listing = surveying.listing(client, surveying.live_pods(self._defaults))
        self._check(ways, listing.version)
        deadline = time.monotonic() + self._seconds
        with (
            self._asking(ways),
            closing(follow(client, [listing], self._defaults.vendors)) as moments,
        ):
            self._say(f"Asked the operator to move {counted(len(ways), 'pod')}")
            while True:
                survey, trouble = next(moments)
                for step in progress.steps(survey.books):
                    self._say(step)
                if progress.is_done:
                    return ""
                if progress.is_lost:
                    return f"{progress.waiter.key} has gone meanwhile"
                if time.monotonic() > deadline:
                    return f"after {self._seconds} s, {trouble or progress.lacking()}"

    def _check(self, ways: dict[Pod, str], version: str) -> None:
        """Nothing is written unless all of it can be, and can be followed."""
        missing: list[str] = []
        try:
            with self._client.watch(PODS, "", version, 1):
                pass
        except Forbidden as error:
            missing += error.permissions
        for pod, way in ways.items():
            try:
                self._client.dry_run(PODS, pod.namespace, _annotated(pod, way), STRATEGIC)
            except Forbidden as error:
                missing += error.permissions
            except Refused as error:
                raise AccessError(
                    f"cannot annotate pod {pod.key}, so none is moved: {error}"
                ) from None
        if missing:
            raise Forbidden(*dict.fromkeys(missing))

    @contextmanager
    def _asking(self, ways: dict[Pod, str]) -> Iterator[None]:
        try:
            for pod, way in ways.items():
                self._write(pod, way)
            yield
        finally:
            for pod, way in ways.items():
                self._withdraw(pod, way)

    def _write(self, pod: Pod, way: str | None) -> None:
        body = _annotated(pod, way)
        self._client.patch(PODS, body, body)

    def _withdraw(self, pod: Pod, way: str) -> None:
        """Somebody else may have asked for another move since."""
        try:
            body = self._client.find(PODS, pod.name, pod.namespace)
            metadata = body["metadata"] if body else {}
            is_asked = (metadata.get("annotations") or {}).get(names.MAKE_WAY) == way
            if is_asked and not metadata.get("deletionTimestamp"):
                self._write(pod, None)
        except AccessError as error:
            if not (isinstance(error, Refused) and error.status == HTTPStatus.NOT_FOUND):
                undo = kubectl(pod.namespace, "annotate", "pod", pod.name, f"{names.MAKE_WAY}-")
                self._warn(f"{pod.key} may still be moved ({error}); to stop that, run {undo}")


def _annotated(pod: Pod, way: str | None) -> Json:
    identity = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    return {"metadata": identity | {"annotations": {names.MAKE_WAY: way}}}
