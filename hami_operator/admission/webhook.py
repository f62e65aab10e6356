"""The AdmissionReview exchange."""

import base64
import logging

import jsonpatch
import orjson
from aiohttp import web

from hami_operator.admission.mutation import admit, check_quotas
from hami_operator.cache.device_cache import DeviceCache
from hami_operator.formats import FormatError, Json
from hami_operator.instruments import Instruments
from hami_operator.serving import expecting, read_json, reply
from hami_operator.settings import OperatorSettings

log = logging.getLogger(__name__)


class Webhook:
    def __init__(
        self, settings: OperatorSettings, cache: DeviceCache, instruments: Instruments
    ) -> None:
        self._settings, self._cache, self._instruments = settings, cache, instruments

    async def review(self, request: web.Request) -> web.Response:
        body = await read_json(request)
        with expecting("an AdmissionReview of a pod"):
            asked = body["request"]
            answer = {"uid": asked["uid"], **self._answer(asked["object"], asked["namespace"])}
        self._instruments.admissions.labels("allowed" if answer["allowed"] else "refused").inc()
        return reply(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer}
        )

    def _answer(self, original: Json, namespace: str) -> Json:
        try:
            pod, warnings = admit(original, self._settings, self._cache.snapshot())
            placed = pod | {"metadata": pod["metadata"] | {"namespace": namespace}}
            check_quotas(placed, self._cache.snapshot(), self._settings)
        except FormatError as error:
            metadata = original.get("metadata") or {}
            name = metadata.get("name") or f"{metadata.get('generateName', '')}*"
            # The name is not validated yet, and the cause may quote more of the user's text.
            line = f"Refused pod {namespace}/{str(name)[:253]} at admission: {error}"
            log.info("%s", "".join(c if c.isprintable() else " " for c in line))
            return {"allowed": False, "status": {"code": 400, "message": str(error)}}
        patch = orjson.dumps(jsonpatch.make_patch(original, pod).patch)
        encoded = base64.b64encode(patch).decode()
        return {"allowed": True, "warnings": warnings, "patchType": "JSONPatch", "patch": encoded}
