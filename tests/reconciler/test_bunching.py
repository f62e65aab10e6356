"""Which Bindings wait for others, and how long."""

from hami_operator.reconciler.bunching import BUNCH_SECONDS, Buncher


def delays(times):
    return list(map(Buncher().delay, times))


def test_pods_that_come_one_by_one_never_wait():
    assert not any(delays(1000.003 + 0.031 * number for number in range(100)))


def test_a_burst_leaves_in_a_few_bunches_and_nobody_waits_long():
    times = [1000.001 + 0.003 * number for number in range(100)]
    first, *rest = delays([*times, 1001.01])
    assert (first, rest.pop()) == (0, 0)
    assert max(rest) < BUNCH_SECONDS
    assert len({round(at + delay, 6) for at, delay in zip(times[1:], rest, strict=True)}) == 6
