import asyncio

import pytest

from hami_operator.extender.lingering import IDLE_CONNECTIONS, Lingerer

FOR_EVER = 3600


async def at_rest():
    for _ in range(10):
        await asyncio.sleep(0)


async def calls(lingerer, count):
    """The outcome of each call, which the test decides, and its reply."""
    outcomes = [asyncio.get_running_loop().create_future() for _ in range(count)]
    replies = [asyncio.create_task(lingerer.serve(each)) for each in outcomes]
    await at_rest()
    return outcomes, replies


async def test_replies_are_prompt_while_the_caller_would_keep_their_connections():
    outcomes, replies = await calls(Lingerer(FOR_EVER), IDLE_CONNECTIONS)
    for each in outcomes:
        each.set_result(None)
    await at_rest()
    assert all(each.done() for each in replies)


async def test_each_new_call_lets_the_oldest_reply_go():
    outcomes, replies = await calls(lingerer := Lingerer(FOR_EVER), 5)
    for each in outcomes:
        each.set_result(None)
    await at_rest()
    replies[0].cancel()
    await at_rest()
    assert [each.done() for each in replies] == [True, False, False, False, False]
    await calls(lingerer, 2)
    assert [each.done() for each in replies] == [True, True, True, False, False]


async def test_the_last_replies_go_without_another_call():
    outcomes, replies = await calls(Lingerer(0.001), 5)
    for each in outcomes:
        each.set_result(None)
    await asyncio.wait_for(asyncio.gather(*replies), 30)
    assert not any(each.exception() for each in replies)


async def test_a_failure_never_lingers():
    outcomes, replies = await calls(Lingerer(FOR_EVER), 5)
    outcomes[0].set_exception(ValueError("no room"))
    await at_rest()
    with pytest.raises(ValueError, match="no room"):
        replies[0].result()
