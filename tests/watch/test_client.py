"""The API client under throttling. A stand-in server answers, except where a budget does."""

import asyncio
import time
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from kubernetes_asyncio.client import Configuration

from hami_operator.cluster.api import Api, ClusterError, Protected, Rejected, Throttled
from hami_operator.sandbox.processes import free_port
from hami_operator.serving import listening


def busy(retry_after, status=429):
    """As priority and fairness words it."""
    text = "Too many requests, please try again later."
    return web.Response(status=status, text=text, headers={"Retry-After": retry_after})


@pytest.fixture
async def answering():
    """Gives a client whose server makes these answers in turn, and the times of its calls."""
    async with AsyncExitStack() as stack:

        async def start(*answers):
            port, times = free_port(), []

            async def answer(request):
                assert await request.json() == {"a": 1}
                times.append(time.monotonic())
                return answers[len(times) - 1]

            await stack.enter_async_context(listening("127.0.0.1", port, {"POST /": answer}))
            api = Api(Configuration(host=f"http://127.0.0.1:{port}"), None)
            stack.push_async_callback(api.close)
            return api, times

        yield start


@pytest.mark.parametrize("retry_after", ["1", "soon"])
async def test_a_throttled_call_is_repeated_no_sooner_than_asked(answering, retry_after):
    api, times = await answering(busy("0"), busy(retry_after), web.json_response({"done": 1}))
    assert await api.post("/", {"a": 1}) == {"done": 1}
    assert times[2] - times[1] >= 1


async def test_throttling_that_would_outlast_the_call_is_raised(answering):
    api, times = await answering(busy("0"), busy("3600"))
    with pytest.raises(Throttled) as refusal:
        await api.post("/", {"a": 1})
    assert len(times) == 2
    assert refusal.value.wait >= 3600


async def test_a_write_that_may_have_happened_is_not_repeated(answering):
    api, times = await answering(busy("0", status=503), web.json_response({}))
    with pytest.raises(ClusterError) as failure:
        await api.post("/", {"a": 1})
    assert not isinstance(failure.value, Rejected)
    assert len(times) == 1


async def test_a_call_is_not_repeated_once_its_mandate_has_changed(answering):
    api, times = await answering(busy("0"), busy("0"), web.json_response({}))
    with pytest.raises(Throttled):
        await api.under(lambda: "leader" if len(times) < 2 else "").post("/", {"a": 1})
    assert len(times) == 2


async def test_an_eviction_that_a_budget_forbids_is_not_taken_for_throttling(lab):
    await lab.node()
    await lab.run("a", mem=1000, labels={"app": "a"})
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "a"}}}
    await lab.apply("PodDisruptionBudget", "poddisruptionbudgets", "a", spec, "policy/v1")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a"}}
    async with asyncio.timeout(40):
        with pytest.raises(Protected, match="disruption budget"):
            await lab.api.call("POST", f"{lab.path('a')}/eviction", eviction, seconds=3600)
