"""Which pods are woken for an older kube-scheduler when nodes change, and how many at once."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.hosts import Hosts
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.selectors import Requirement
from hami_operator.model.waiting import Waiter
from hami_operator.reconciler.reminding import Reminder

NODE = Node("n1", (Card("c1", 0, "A10", 16000),), 10, uid="u1")


class Stage:
    def __init__(self, unasked=(), refused=()):
        self.books = Snapshot()
        for pod in (*unasked, *refused):
            self.books = self.books.with_pod(pod)
        for pod in refused:
            self.books = self.books.with_waiter(Waiter(pod, Refusal(Reason.NO_HOST)))
        self.tasks, self.woken, self.answering = [], [], asyncio.Event()
        term = SimpleNamespace(
            parts=SimpleNamespace(cache=SimpleNamespace(snapshot=lambda: self.books)),
            spawn=lambda work: self.tasks.append(asyncio.create_task(work)),
        )
        self.reminder = Reminder(term, self.wake)

    async def wake(self, wake):
        self.woken.append(wake.pod.name)
        await self.answering.wait()

    async def see(self, node):
        self.books = self.books.with_node(node)
        await self.reminder.remind(await self.reminder.changed_nodes())
        await asyncio.sleep(0)

    async def drain(self):
        self.answering.set()
        await asyncio.gather(*self.tasks)
        woken, self.woken = sorted(self.woken), []
        return woken


def pod(name, namespace="a", **hosts):
    return Pod(name, namespace, name, hosts=Hosts(**hosts))


async def test_only_admitted_pods_that_we_cannot_help_are_woken():
    elsewhere = pod("elsewhere", alternatives=((Requirement("pool"),),))
    stage = Stage([pod("unasked"), elsewhere], [pod("refused"), pod("volume", unmodelled=("v",))])
    await stage.see(NODE)
    assert await stage.drain() == ["unasked", "volume"]


@pytest.mark.parametrize("node", [replace(NODE, devices=20), Node("no-gpus", uid="u2")])
async def test_a_change_that_lets_no_gpu_pod_in_wakes_nobody(node):
    stage = Stage([pod("a")])
    await stage.see(NODE)
    assert await stage.drain() == ["a"]
    await stage.see(node)
    assert await stage.drain() == []


async def test_many_changes_make_one_write_at_a_time_in_each_namespace_and_no_backlog():
    stage = Stage([*(pod(f"a{number}") for number in range(50)), pod("b", "b")])
    for number in range(20):
        await stage.see(replace(NODE, name=f"n{number}"))
    assert sorted(name[0] for name in stage.woken) == ["a", "b"]
    # The two that were being written when a node changed are woken again.
    assert len(await stage.drain()) == 51 + 2
