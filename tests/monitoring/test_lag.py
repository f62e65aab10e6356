import asyncio
import time

from hami_operator.instruments import Instruments
from tests.lab import eventually


async def test_a_stall_of_the_event_loop_shows_as_lag():
    instruments = Instruments()
    measuring = asyncio.create_task(instruments.measure_lag())

    def up_to(seconds):
        bucket = "hami_operator_loop_lag_seconds_bucket"
        return instruments.registry.get_sample_value(bucket, {"le": seconds})

    async def on_time():
        return up_to("0.1")

    async def late():
        return up_to("+Inf") - up_to("0.1") > before

    await eventually(on_time)
    before = up_to("+Inf") - up_to("0.1")
    time.sleep(0.15)  # noqa: ASYNC251
    await eventually(late, seconds=5)
    measuring.cancel()
