import logging

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from hami_operator.admission import webhook
from hami_operator.admission.gating import Door
from hami_operator.cache.device_cache import DeviceCache
from hami_operator.instruments import Instruments
from hami_operator.settings import OperatorSettings
from tests.bodies import pod_body


@pytest.mark.parametrize("fault", [KeyError("ours"), ZeroDivisionError("ours")])
async def test_a_fault_of_ours_is_logged_and_not_blamed_on_the_caller(monkeypatch, caplog, fault):
    def broken(*_):
        raise fault

    monkeypatch.setattr(webhook, "admit", broken)
    app = web.Application()
    settings = OperatorSettings()
    hook = webhook.Webhook(settings, DeviceCache(), Instruments(), Door(settings))
    app.router.add_post("/", hook.review)
    request = {"uid": "1", "namespace": "team", "object": pod_body("a", gpu=1)}
    async with TestClient(TestServer(app)) as client:
        answer = (await (await client.post("/", json={"request": request})).json())["response"]
    assert (answer["allowed"], answer["status"]["code"]) == (False, 500)
    assert answer["status"]["message"].startswith("hami-operator failed")
    (record,) = (each for each in caplog.records if each.levelno == logging.ERROR)
    assert ("team/a" in record.message, record.exc_info[1]) == (True, fault)
