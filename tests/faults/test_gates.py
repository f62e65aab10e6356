"""Writes to a pod outside that fail, or come late."""

from hami_operator.formats import gates
from tests.chaos.proxy import Parking, refuse
from tests.faults.waiting import until
from tests.lab import NO_NODE


async def test_a_gate_is_lifted_after_failures_and_a_late_message_never_lands(lab, rig, proxy):
    await lab.node(lock_free=True)
    await lab.run("running", mem=16000)
    for number in range(rig.window):
        await lab.create(f"stuck-{number}", mem=99000)
    for number in range(rig.window):
        await lab.waits(f"stuck-{number}", NO_NODE)
    telling, lifting = "PATCH .*/pods/late/status$", "PATCH .*/pods/late$"
    with proxy.applying(Parking(hang_up=True), telling) as parking:
        assert gates.is_set((await lab.create("late", mem=16000))["spec"])
        await until(lambda: parking.parked, "a message")
    with proxy.applying(refuse(500), lifting):
        await lab.delete("running")
        assert "cannot be lifted" in await lab.event("late", "GateNotLifted")
    await lab.running("late")
    assert await parking.deliver() == [409]
    assert "message" not in (await lab.get("late"))["status"]
