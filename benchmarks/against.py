"""Throughput side by side with another checkout, each measured by its own code.

git worktree add ../before COMMIT && make -C ../before .venv/.ready
python benchmarks/against.py ../before

The two take turns at the machine, as in `paired`, so only the ratio of their rates means anything.
"""

import json
import statistics
import time
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import click
import psutil
from paired import SLICE_SECONDS

HERE = Path(__file__).parents[1]
ROUND = """
import asyncio, json, rig, throughput

async def when_told(api, latest_version=rig.latest_version):
    print("ready", flush=True)
    await asyncio.to_thread(input)
    return await latest_version(api)

rig.latest_version = when_told
print(json.dumps(asyncio.run(throughput.ours({0}, 3 * {0}))))
"""
"""A checkout asks for the latest version when its pods exist, and then starts its scheduler."""


def start(checkout, nodes):
    command = [checkout / ".venv/bin/python", "-c", ROUND.format(nodes)]
    return psutil.Popen(command, cwd=checkout / "benchmarks", stdin=PIPE, stdout=PIPE, text=True)


def whole_family(process, act):
    """The parent comes first, so that it starts no child that we miss."""
    with suppress(psutil.NoSuchProcess):
        act(process)
        for child in process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                act(child)


def one_round(checkouts, nodes):
    runs = [start(checkout, nodes) for checkout in checkouts]
    # Set-up takes unlike times, and the machine's speed drifts. So neither begins alone.
    for run in runs:
        assert run.stdout.readline() == "ready\n"
    for run in runs:
        print(file=run.stdin, flush=True)
    try:
        while any(run.poll() is None for run in runs):
            # The one that ends last still gets half the time, as the other did.
            for resting, working in (runs, runs[::-1]):
                whole_family(resting, psutil.Process.suspend)
                whole_family(working, psutil.Process.resume)
                time.sleep(SLICE_SECONDS)
    finally:
        for run in runs:
            whole_family(run, psutil.Process.resume)
    return [json.loads(run.stdout.read().splitlines()[-1]) for run in runs]


@click.command()
@click.argument("other", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--nodes", default=1000, type=click.IntRange(200), show_default=True)
@click.option("--rounds", default=5, type=click.IntRange(1), show_default=True)
def main(other, nodes, rounds):
    ratios = []
    for _ in range(rounds):
        here, there = one_round((HERE, other), nodes)
        ratios.append(here["pods/s"] / there["pods/s"])
        for key in sorted(here.keys() & there.keys()):
            print(f"{key}: {here[key]:.2f} here, {there[key]:.2f} there")
        print(f"A ratio of {ratios[-1]:.3f}\n", flush=True)
    print(f"The median ratio of pods/s is {statistics.median(ratios):.3f}")


if __name__ == "__main__":
    main()
