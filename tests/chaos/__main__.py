"""`make chaos`."""

import os
import pickle
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import ceil
from pathlib import Path
from statistics import median

import click
import uvloop

from tests.chaos.faults import KINDS
from tests.chaos.objects import Finding
from tests.chaos.rig import open_rig
from tests.chaos.run import Run

SETTINGS = {"window_pods": 9, "patience_seconds": 2, "moves_per_minute": 60}
"""So that pods wait behind the gate, places are drained, and moves are not held up."""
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
@click.option("--runs", default=1, help="Share the pods and faults among so many runs at once.")
def main(seed, pods, faults, runs, **options):
    """Run faults against two replicas under churn. The logs are kept if anything is found.

    A fault is mostly waiting, which other runs can use. They slow each other, so the time that
    scheduling takes to resume is held to its limits only in a single run.
    """
    # The control plane then needs less CPU.
    os.environ.setdefault("GOGC", "400")
    os.environ.setdefault("GOMAXPROCS", "1")
    share = {"pods": ceil(pods / runs), "faults": ceil(faults / runs), "alone": runs == 1}
    with ProcessPoolExecutor(runs) as pool:
        results = pool.map(partial(_one, **share, **options), range(seed, seed + runs))
        if failures := [line for lines in results for line in lines]:
            sys.exit("\n".join(failures))
    print("Nothing found.")


def _one(seed, **options):
    directory = Path(tempfile.mkdtemp(prefix="hami-chaos-"))
    print(f"Seed {seed} runs in {directory}", flush=True)
    findings = uvloop.run(_run(directory, seed, **options))
    if not findings:
        shutil.rmtree(directory)
    return [f"FAILED, seed {seed}, {kind}: {detail}" for kind, detail in findings]


async def _run(directory, seed, pods, faults, kinds, rate, lease, watch_cache, alone):
    started = time.monotonic()

    def say(text):
        print(f"{time.strftime('%X')} seed {seed}, {text}", flush=True)

    async with open_rig(directory, lease, watch_cache, **SETTINGS) as rig:
        await _stop_what_has_no_work(rig.processes)
        run = Run(rig, seed, rate, kinds=kinds, say=say)
        try:
            outcome = await run.run(pods, faults)
        finally:
            (directory / "history.pickle").write_bytes(pickle.dumps(run.record))
    print(f"\nSeed {seed}, a Lease of {lease} s, {time.monotonic() - started:.0f} s in all")
    _report(outcome, rig)
    sys.stdout.flush()
    return [*outcome.findings, *_unsteady(outcome, rig), *(_slow(outcome, rig) if alone else ())]


async def _stop_what_has_no_work(processes):
    """The other controllers and the default kube-scheduler would only watch it all."""
    manager = "kube-controller-manager"
    await processes.stop("kube-scheduler", manager)
    command = [word for word in processes.command(manager) if not word.startswith("--controllers")]
    processes.start(manager, [*command, "--controllers=disruption,replicaset,statefulset"])


def _report(outcome, rig):
    def listed(counts):
        return ", ".join(f"{count} {name}" for name, count in counts.items())

    print(listed(outcome.counts))
    print(f"{outcome.excused.total()} evictions in vain are excused", dict(outcome.excused) or "")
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
    print("median open connections by tenth:", *map(round, outcome.tenths("callers")))
    print("median tasks by tenth:", *map(round, outcome.tenths("tasks")))
    for role, first, last in outcome.task_medians():
        print(f"median tasks as {role}: {first} in the first tenth, {last} in the last")


def _slow(outcome, rig):
    patient = rig.lease_seconds + 5
    for kind, limit in (("kill", patient), ("crash", patient), ("terminate", 3)):
        if (worst := max(outcome.resumed.get(kind, ()), default=0)) > limit:
            yield Finding("slow", f"scheduling took {worst:.1f} s to resume after {kind}")


def _unsteady(outcome, rig):
    memory = outcome.tenths("mebibytes")
    piling = any(last > first + MOST_EXTRA_TASKS for _, first, last in outcome.task_medians())
    if piling or memory[-1] > MOST_GROWTH * memory[0]:
        yield Finding("growth", "memory or tasks grew from the first tenth to the last")
    if rig.restarts[name := rig.replicas[0].operator]:
        yield Finding("crash", f"{name} ended by itself")


if __name__ == "__main__":
    main()
