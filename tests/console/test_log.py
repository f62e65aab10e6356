"""What an administrator finds in the operator's log."""

from tests.console.test_commands import urgent
from tests.lab import eventually


async def test_the_log_names_each_placement_and_each_victim(lab):
    priority = await urgent(lab)
    node = await lab.node()
    await lab.run("low", gpu=1)
    await lab.run("high", gpu=1, spec=priority)
    low, high = (f"pod {lab.namespace}/{name}" for name in ("low", "high"))
    lines = (
        f"Placed {low} on {node}",
        f"Evicted {low} (priority 0) from {node} for {high} (priority 1000)",
        f"Placed {high} on {node}",
    )

    async def logged():
        log = lab.sandbox.processes.log("operator-0").read_text()
        return all(line in log for line in lines)

    await eventually(logged, "the log's lines")
