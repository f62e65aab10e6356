"""The AdmissionReview exchange."""

import base64
import logging
import time
from collections.abc import Iterator

import orjson
from aiohttp import web

from hami_operator.admission.gating import Door
from hami_operator.admission.mutation import admit, check_quotas
from hami_operator.admission.trial import questions_in
from hami_operator.admission.trying import Trials
from hami_operator.cache.device_cache import DeviceCache
from hami_operator.formats import FormatError, Json
from hami_operator.instruments import Instruments
from hami_operator.serving import expecting, read_json, reply
from hami_operator.settings import OperatorSettings

log = logging.getLogger(__name__)


class Webhook:
    def __init__(
        self, settings: OperatorSettings, cache: DeviceCache, instruments: Instruments, door: Door
    ) -> None:
        self._settings, self._cache, self._instruments = settings.public, cache, instruments
        self._trials, self._door = Trials(settings.defaults), door

    async def review(self, request: web.Request) -> web.Response:
        body = await read_json(request)
        with expecting("an AdmissionReview of a pod"):
            asked = body["request"]
            uid, pod = asked["uid"], asked["object"]
            metadata = (pod.get("metadata") or {}) | {"namespace": asked["namespace"]}
            pod = pod | {"metadata": metadata, "spec": dict(pod["spec"])}
            questions = questions_in(asked)
        if questions:
            said = await self._trials.reply(questions, asked["namespace"], self._cache.snapshot())
            answer = {"uid": uid, "allowed": False, "status": {"code": 400, "message": said}}
        else:
            answer = {"uid": uid, **self._answer(pod, bool(asked.get("dryRun")))}
            self._instruments.admissions.labels("allowed" if answer["allowed"] else "refused").inc()
        return reply(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer}
        )

    def _answer(self, original: Json, dry_run: bool) -> Json:
        books = self._cache.snapshot()
        try:
            pod, warnings = admit(original, self._settings, books)
            check_quotas(pod, books, self._settings)
            if not dry_run:
                routed = pod["spec"].get("schedulerName") != original["spec"].get("schedulerName")
                self._door.receive(pod, books, time.monotonic(), routed)
        except FormatError as error:
            log.info("%s", _printable(f"Refused pod {_name(original)} at admission: {error}"))
            return {"allowed": False, "status": {"code": 400, "message": str(error)}}
        except Exception as error:
            log.exception("%s", _printable(f"Failed on pod {_name(original)} at admission"))
            message = f"hami-operator failed on this pod, and has logged why: {error!r}"
            return {"allowed": False, "status": {"code": 500, "message": message}}
        patch = orjson.dumps(list(_operations(original, pod)))
        encoded = base64.b64encode(patch).decode()
        return {"allowed": True, "warnings": warnings, "patchType": "JSONPatch", "patch": encoded}


def _operations(original: Json, pod: Json) -> Iterator[Json]:
    """A JSON patch of whole fields. Finding a smaller one took longer than all of admission."""
    for part in ("metadata", "spec"):
        before, after = original[part], pod[part]
        for field in before.keys() - after.keys():
            yield {"op": "remove", "path": f"/{part}/{field}"}
        for field, value in after.items():
            if field not in before or before[field] != value:
                yield {"op": "add", "path": f"/{part}/{field}", "value": value}


def _name(pod: Json) -> str:
    metadata = pod["metadata"]
    name = metadata.get("name") or f"{metadata.get('generateName', '')}*"
    return f"{metadata['namespace']}/{str(name)[:253]}"


def _printable(line: str) -> str:
    """The name is not validated yet, and a cause may quote more of the user's text."""
    return "".join(each if each.isprintable() else " " for each in line)
