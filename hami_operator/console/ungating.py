"""Lifting our gate without the operator. No other scheduler would ever take those pods."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import NamedTuple

from hami_operator.console.client import PODS, Client, Refused
from hami_operator.formats import Json, gates

PARALLEL_WRITES = 8


class Outcome(NamedTuple):
    lifted: int
    failures: dict[str, str]
    """By pod."""


def outside(client: Client, namespace: str = "") -> Iterator[Json]:
    unbound = client.items(PODS, namespace, fieldSelector="spec.nodeName=")
    return (body for body in unbound if gates.is_set(body["spec"]))


def lift_all(client: Client, namespace: str = "") -> Outcome:
    """One pod that somebody's webhook protects must not strand the others."""

    def lift(body: Json) -> str:
        try:
            if body["status"].get("message"):
                client.patch(PODS, body, {"status": gates.UNTOLD}, "status")
            client.patch(PODS, body, gates.LIFT)
        except Refused as error:
            return "" if error.status == HTTPStatus.NOT_FOUND else str(error)
        return ""

    bodies = sorted(outside(client, namespace), key=lambda b: b["metadata"]["creationTimestamp"])
    with ThreadPoolExecutor(PARALLEL_WRITES) as pool:
        failures = {
            "{namespace}/{name}".format_map(body["metadata"]): error
            for body, error in zip(bodies, pool.map(lift, bodies), strict=True)
            if error
        }
    return Outcome(len(bodies) - len(failures), failures)
