import asyncio

from hami_operator.sandbox.processes import free_port
from hami_operator.serving import listening, read_json, reply


async def test_a_caller_that_hangs_up_in_mid_request_leaves_no_traceback(caplog):
    port, reading, over = free_port(), asyncio.Event(), asyncio.Event()

    async def echo(request):
        reading.set()
        try:
            return reply(await read_json(request))
        finally:
            over.set()

    async with listening("127.0.0.1", port, {"POST /": echo}):
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"POST / HTTP/1.1\r\nHost: here\r\nContent-Length: 9\r\n\r\n{")
        await reading.wait()
        writer.close()
        await over.wait()
    assert not caplog.records
