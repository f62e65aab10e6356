"""The webhook's certificate: kept in a Secret, trusted through the webhook's `caBundle`.

Every replica does this, and none needs to lead: each write is conditional on the version read.
"""

import asyncio
import base64
import logging
import ssl
import tempfile
from contextlib import suppress
from datetime import timedelta
from urllib.parse import urlsplit

from hami_operator.certificates import KeyPair, self_signed, time_left
from hami_operator.cluster.api import Api, ClusterError, Conflict, path
from hami_operator.formats import Json, names
from hami_operator.settings import OperatorSettings

log = logging.getLogger(__name__)

SECRET = "hami-operator-webhook"
GROUP = "admissionregistration.k8s.io/v1"
CONFIGURATIONS = tuple(
    path("mutatingwebhookconfigurations", name=name, group=GROUP) for name in names.WEBHOOKS
)
_END = b"-----END CERTIFICATE-----\n"


class CertificateKeeper:
    def __init__(self, api: Api, settings: OperatorSettings) -> None:
        self._api, self._secret = api, path("secrets", settings.namespace, SECRET)
        self._life = timedelta(days=settings.certificate_days)
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.serving: KeyPair | None = None
        self._trusted: KeyPair | None = None

    async def run(self) -> None:
        while True:
            try:
                with suppress(Conflict):
                    await self._maintain()
            except ClusterError as error:
                log.warning("Cannot keep the webhook's certificate: %s", error)
            await asyncio.sleep(min(5, self._life.total_seconds() / 30) if self.serving else 0.5)

    async def _maintain(self) -> None:
        first, *others = CONFIGURATIONS
        configuration = await self._api.get(first)
        pair = await self._current(_host(configuration["webhooks"][0]["clientConfig"]))
        bundle = await self._trust(first, configuration, pair)
        for where in others:
            if other := await self._api.find(where):
                await self._trust(where, other, pair, bundle)
        known, self._trusted = self._trusted == pair, pair
        # Keep to a good certificate for one more round, until the API servers know the new one.
        if pair != self.serving and (
            known or not self.serving or self.serving.certificate not in bundle
        ):
            with tempfile.NamedTemporaryFile(buffering=0) as file:
                file.write(pair.certificate + pair.key)
                self.tls.load_cert_chain(file.name)
            self.serving = pair

    async def _trust(
        self, where: str, configuration: Json, pair: KeyPair, wanted: bytes = b""
    ) -> bytes:
        client = configuration["webhooks"][0]["clientConfig"]
        bundle = base64.b64decode(client.get("caBundle", ""))
        if pair.certificate not in bundle:
            # Other replicas still serve the one before.
            previous = bundle.partition(_END)[0] + _END if _END in bundle else b""
            bundle = wanted or pair.certificate + previous
            for webhook in configuration["webhooks"]:
                webhook["clientConfig"]["caBundle"] = _encoded(bundle)
            await self._api.put(where, configuration)
        return bundle

    async def _current(self, host: str) -> KeyPair:
        secret = await self._api.get(self._secret)
        data = secret.get("data") or {}
        pair = KeyPair(*(base64.b64decode(data.get(key, "")) for key in ("tls.crt", "tls.key")))
        if time_left(pair, host) < self._life / 3:
            pair = self_signed([host], self._life)
            data = {"tls.crt": _encoded(pair.certificate), "tls.key": _encoded(pair.key)}
            await self._api.put(self._secret, secret | {"data": data})
            log.info("Made a new webhook certificate for %s", host)
        return pair


def _host(client: Json) -> str:
    if service := client.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return str(urlsplit(client["url"]).hostname)


def _encoded(pem: bytes) -> str:
    return base64.b64encode(pem).decode()
