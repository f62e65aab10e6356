"""The plugin with GpuQueues, against the real cluster."""

import asyncio
import json
from contextlib import closing

from hami_operator.console import kubeconfig
from hami_operator.console.client import Client
from hami_operator.console.doctor import CHECKS, examine
from hami_operator.console.installation import Installation
from hami_operator.formats import names
from tests.console.test_commands import grant
from tests.console.test_fit import workload
from tests.console.test_why import follow, says, tenant
from tests.lab import eventually


async def test_a_team_sees_its_loan_its_limit_and_what_it_would_reclaim(lab, hami):
    await lab.node(cards=lab.cards(count=3))
    other = await lab.team("b", team=lab.namespace)
    selector = {"matchLabels": {"team": lab.namespace}}
    theirs = await other.queue({"guaranteed": 1}, namespaces=[], namespaceSelector=selector)
    ours = await lab.queue({"guaranteed": 1, "limit": 1}, weight=2)
    for name in ("secret-1", "secret-2", "secret-3"):
        await other.run(name, gpu=1)
    member = await tenant(lab)
    await grant(lab, editor := f"{lab.namespace}-editor", "edit", lab.namespace)

    (queue,) = (await hami.json("queues", theirs))["queues"]
    assert queue["namespaces"] == [other.namespace]
    assert [(each["used"], each["borrowed"]) for each in queue["cards"]] == [(3, 2)]

    async def member_sees_the_same():
        return (await hami.json("queues", theirs, member))["queues"] == [queue]

    await eventually(member_sees_the_same)
    assert f"{ours} 2 any 1 1 0 0 0 {theirs} 1 any 1 none 3 2 0" in await hami.text("queues")
    assert "no GpuQueue" in await hami.text("queues", "absent", status=2)

    stdin = json.dumps(workload(lab, 2, gpu=1))
    for who in ([], [f"--as={editor}"]):
        text = await hami.text("fit", "-f-", *who, stdin=stdin, status=1)
        assert f"Queue: {ours}, within its guarantee" in text
        assert f"GpuQueue {theirs} has borrowed for 1 pod" in text
        assert "QueueLimitReached" in text
        assert ("secret" in text) != bool(who)

    await lab.run("first", gpu=1)
    (victim,) = {"secret-1", "secret-2", "secret-3"} - {
        each["metadata"]["name"] for each in await other.pods()
    }
    text = await says(hami, "was evicted", f"{other.namespace}/{victim}")
    assert "it ran on borrowed cards" in text
    assert "a priority as high" not in text

    await lab.create("second", gpu=1)
    await lab.waits("second", "QueueLimitReached")
    text = await says(hami, "uses 1 card, with 1 guaranteed and a limit of 1", "second", member)
    assert "secret" not in text
    await follow(lab, hami, "second")
    await lab.running("second")


async def test_a_queue_s_problem_is_shown_to_members_and_by_doctor(lab, hami):
    await lab.node()
    name = await lab.queue({"guaranteed": 1}, parent="absent")
    member = await tenant(lab)

    async def shown():
        return "There is no GpuQueue absent" in await hami.text("queues", name, member)

    await eventually(shown)
    with closing(Client(kubeconfig.target(lab.sandbox.kubeconfig, None))) as client:
        checks = {"queues": CHECKS["queues"]}
        (finding,) = await asyncio.to_thread(list, examine(Installation(client, ""), checks))
    assert (finding.result, finding.fix) == ("warning", "create it, or correct spec.parent")


async def test_our_gate_is_not_among_what_fit_leaves_unchecked(lab, hami):
    await lab.node()
    body = workload(lab, gpu=1)
    body["spec"]["template"]["spec"]["schedulingGates"] = [{"name": names.GATE}]
    assert names.GATE not in await hami.text("fit", "-f-", stdin=json.dumps(body))
