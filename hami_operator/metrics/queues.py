"""The series of queues, and the counter for bills."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from hami_operator.metrics.cluster import gauge
from hami_operator.metrics.nodes import of_vendor
from hami_operator.model.accounts import Account
from hami_operator.model.parts import CARD
from hami_operator.scheduling.metering import Payer

_AMOUNTS = {
    "guaranteed": "A queue's guarantee as it is written.",
    "honoured": "As much of its guarantee as the cluster or its parent can give.",
    "limit": "The most that a queue may use.",
    "used": "What a queue's pods hold.",
    "borrowed": "What they hold beyond its guarantee.",
    "waiting": "What its waiting pods ask for.",
    "unmet": "What its waiting pods could use of its guarantee and have not got.",
}


def queue_families(accounts: Mapping[str, Account]) -> Iterator[GaugeMetricFamily]:
    # Of two entries with the same model, the second counts nothing.
    balances = {
        (name, each.pool.entry.model, each.pool.vendor): each
        for name, account in accounts.items()
        for each in reversed(account.balances)
    }
    for amount, text in _AMOUNTS.items():
        samples = (
            ({"queue": name, "model": model} | of_vendor(vendor), parts / CARD)
            for (name, model, vendor), balance in balances.items()
            if (parts := getattr(balance, amount)) is not None
        )
        yield gauge(f"hami_operator_queue_{amount}_cards", text, samples)
    yield gauge(
        "hami_operator_queue_waiting_pods",
        "A queue's GPU pods that have no node yet.",
        (
            ({"queue": name} | of_vendor(vendor), account.waiters[vendor])
            for name, account in accounts.items()
            for vendor in account.vendors
        ),
    )
    problems = {(name, each.reason) for name, a in accounts.items() for each in a.problems}
    yield gauge(
        "hami_operator_queue_problem",
        "1 while some of a queue's spec has no effect.",
        (({"queue": name, "reason": reason}, 1) for name, reason in sorted(problems)),
    )


def bill_families(readings: Mapping[Payer, float]) -> Iterator[CounterMetricFamily]:
    family = CounterMetricFamily(
        "hami_operator_card_seconds", "Cards held times seconds, while this replica led."
    )
    for payer, total in readings.items():
        labels = {"namespace": payer.namespace, "queue": payer.queue, "model": payer.model}
        family.add_sample(f"{family.name}_total", labels | of_vendor(payer.vendor), total)
    yield family
