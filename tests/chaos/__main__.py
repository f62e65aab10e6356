"""`make chaos`."""

import os
import pickle
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click
import uvloop

from tests.chaos.faults import KINDS
from tests.chaos.objects import Finding
from tests.chaos.rig import open_rig
from tests.chaos.run import Run

MOST_GROWTH = 1.1
MOST_EXTRA_TASKS = 10


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1)
@click.option("--pods", default=2000, help="At least so many.")
@click.option("--faults", default=30)
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, default=KINDS)
@click.option("--rate", default=25, help="Arrivals a second, while the queue is short.")
@click.option("--lease", default=15, help="The Lease's duration in seconds.")
@click.option("--watch-cache", is_flag=True, help="Keep the API server's cache of pods on.")
def main(**options):
    """Run faults against two replicas under churn. The logs are kept if anything is found."""
    os.environ.setdefault("GOGC", "400")  # The control plane then needs less CPU.
    directory = Path(tempfile.mkdtemp(prefix="hami-chaos-"))
    print(f"Running in {directory}", flush=True)
    if findings := uvloop.run(_run(directory, **options)):
        sys.exit("\n".join(f"FAILED, {kind}: {detail}" for kind, detail in findings))
    shutil.rmtree(directory)
    print("Nothing found.")


async def _run(directory, seed, pods, faults, kinds, rate, lease, watch_cache):
    started = time.monotonic()

    def say(text):
        print(f"{time.strftime('%X')} {text}", flush=True)

    async with open_rig(directory, lease, watch_cache) as rig:
        await rig.processes.stop("kube-scheduler", "kube-controller-manager")  # Neither has work.
        try:
            outcome = await Run(rig, seed, rate, kinds=kinds, say=say).run(pods, faults)
        finally:
            (directory / "history.pickle").write_bytes(pickle.dumps(rig.history.changes))
    print(f"\nSeed {seed}, a Lease of {lease} s, {time.monotonic() - started:.0f} s in all")
    _report(outcome, rig)
    return [*outcome.findings, *_over_limits(outcome, rig)]


def _report(outcome, rig):
    def listed(counts):
        return ", ".join(f"{count} {name}" for name, count in counts.items())

    print(listed(outcome.counts))
    print(f"{outcome.faults.total()} faults: {listed(outcome.faults)}")
    print(f"{rig.proxy.seen['410']} watches answered with 410; restarts: {listed(rig.restarts)}")
    rests = {"rest until all was right": outcome.rests}
    resumed = {f"scheduling resumed after {kind}": each for kind, each in outcome.resumed.items()}
    for name, seconds in (resumed | rests).items():
        print(
            f"{name}: median {median(seconds):.1f} s, most {max(seconds):.1f} s of {len(seconds)}"
        )
    print("median fullness by tenth:", *(f"{each:.0%}" for each in outcome.tenths("fullness")))
    print("median MiB by tenth:", *map(round, outcome.tenths("mebibytes")))
    print("median tasks by tenth:", *map(round, outcome.tenths("tasks")))
    print("fewest tasks by tenth:", *map(round, outcome.tenths("tasks", min)))
    for role, first, last in outcome.task_floors():
        print(f"fewest tasks as {role}: {first} in the first tenth, {last} in the last")


def _over_limits(outcome, rig):
    patient = rig.lease_seconds + 5
    for kind, limit in (("kill", patient), ("crash", patient), ("terminate", 3)):
        if (worst := max(outcome.resumed.get(kind, ()), default=0)) > limit:
            yield Finding("slow", f"scheduling took {worst:.1f} s to resume after {kind}")
    memory = outcome.tenths("mebibytes")
    piling = any(last > first + MOST_EXTRA_TASKS for _, first, last in outcome.task_floors())
    if piling or memory[-1] > MOST_GROWTH * memory[0]:
        yield Finding("growth", "memory or tasks grew from the first tenth to the last")
    if rig.restarts[name := rig.replicas[0].operator]:
        yield Finding("crash", f"{name} ended by itself")


main()
