"""Counters and timings of this process's own work."""

import asyncio
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from hami_operator.scheduling.metering import Meter

_QUICK = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)
_SLOW = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60)
_LAGS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 0.75, 1, 2.5, 5, 10, 30)
_LAG_PROBE_SECONDS = 0.04
"""A stall can be longer than its lag by this much. Probing is most of an idle operator's work."""


class Instruments:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.decisions = self._timing("decision", "Time to answer a filter call.", _QUICK)
        self.binds = self._timing("bind", "Time to answer a bind call, queueing included.", _SLOW)
        self.lag = Histogram(
            "hami_operator_loop_lag_seconds",
            "How late the event loop ran a timer. All calls to this replica wait as long.",
            registry=self.registry,
            buckets=_LAGS,
        )
        self.drift = self._count(
            "drift_repairs", "Objects that a fresh list found different from the books.", "kind"
        )
        self.unreadable = self._count("unreadable_events", "Events that we failed to read.", "kind")
        self.expired_holds = self._count("expired_holds", "Holds whose bind call never came.")
        self.wakes = self._count("wakes", "Times that a waiting pod was prompted to retry.")
        self.evictions = {
            "priority": self._count("evictions", "Pods evicted for pods of higher priority."),
            "reclaim": self._count("reclaims", "Pods evicted to give borrowed cards back."),
            "idle": self._count("idle_evictions", "Idle pods evicted for waiting pods."),
            "move": self._count("moves", "Pods evicted to start again in another place."),
        }
        self.drains = self._count("drains_begun", "Times that room began to be kept as pods end.")
        self.autoscaling = self._gauge("autoscaling", "1 while we ask an autoscaler for nodes.")
        self.placeholders = self._gauge("placeholders", "Pods that each ask for a GPU node.")
        self.placeholder_failures = self._count(
            "placeholder_failures", "Placeholders that could not be created or deleted."
        )
        self.meter = Meter()
        self.admissions = self._count("admissions", "Pods reviewed at creation.", "result")
        for result in ("placed", "refused"):
            self.decisions.labels(result)
        for result in ("bound", "failed"):
            self.binds.labels(result)
        for result in ("allowed", "refused"):
            self.admissions.labels(result)

    async def measure_lag(self) -> None:
        while True:
            due = time.monotonic() + _LAG_PROBE_SECONDS
            await asyncio.sleep(_LAG_PROBE_SECONDS)
            self.lag.observe(max(0, time.monotonic() - due))

    def _count(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"hami_operator_{name}", text, labels, registry=self.registry)

    def _gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"hami_operator_{name}", text, registry=self.registry)

    def _timing(self, name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
        name = f"hami_operator_{name}_seconds"
        return Histogram(name, text, ["result"], registry=self.registry, buckets=buckets)
