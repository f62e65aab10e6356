"""Throughput side by side with another checkout, each measured by its own code.

git worktree add ../before COMMIT && make -C ../before .venv/.ready
python benchmarks/against.py ../before
"""

import json
import statistics
import subprocess
from pathlib import Path

import click

HERE = Path(__file__).parents[1]
ROUND = (
    "import asyncio, json, throughput as t; print(json.dumps(asyncio.run(t.ours({0}, 3 * {0}))))"
)


def one_round(checkout, nodes):
    command = [checkout / ".venv/bin/python", "-c", ROUND.format(nodes)]
    printed = subprocess.check_output(command, cwd=checkout / "benchmarks", text=True)
    return json.loads(printed.splitlines()[-1])


@click.command()
@click.argument("other", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--nodes", default=1000, type=click.IntRange(200), show_default=True)
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True)
def main(other, nodes, rounds):
    rates = {other: [], HERE: []}
    for turn in range(rounds):
        for checkout in list(rates)[:: 1 if turn % 2 else -1]:
            result = one_round(checkout, nodes)
            rates[checkout].append(result["pods/s"])
            print(
                checkout.name, {key: round(value, 2) for key, value in result.items()}, flush=True
            )
    ours, theirs = statistics.median(rates[HERE]), statistics.median(rates[other])
    print(f"Median pods/s: {ours:.0f} here, {theirs:.0f} there, a ratio of {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
