"""Random sequences of changes, after which no waiting pod may fit: python -m tests.wakeups."""

import time
from collections import Counter

import click

from tests.wakeups import mutants
from tests.wakeups.sequences import draw, report


@click.command()
@click.option("--sequences", default=5000, show_default=True, help="How many seeds to run.")
@click.option("--first", default=0, show_default=True, help="The first seed.")
@click.option("--failures", default=3, show_default=True, help="Stop after this many.")
@click.option(
    "--mutants",
    "mutate",
    is_flag=True,
    help="Instead, find and record a failing sequence for each hint that has none.",
)
def main(sequences, first, failures, mutate):
    seeds = range(first, first + sequences)
    raise SystemExit(not (_record_sequences(seeds) if mutate else _check(seeds, failures)))


def _check(seeds, limit):
    started, tally = time.monotonic(), Counter(sequences=0, failures=0)
    for seed in seeds:
        run = draw(seed)
        tally.update(run.tally, sequences=1, failures=int(run.violation is not None))
        if run.violation is not None:
            click.echo(report(seed, run) + "\n")
            if tally["failures"] == limit:
                break
    figures = ", ".join(f"{count} {name}" for name, count in tally.items())
    click.echo(f"{figures}, in {time.monotonic() - started:.0f} s")
    return not tally["failures"]


def _record_sequences(seeds):
    names, recorded = mutants.default_hints(), mutants.load()
    found = {
        name: recorded[name]
        for name in names
        if name in recorded and mutants.needs_hint(recorded[name], name)
    }
    for name, sequence in mutants.search(set(names) - set(found), seeds):
        found[name] = sequence
        mutants.save(found)
        click.echo(f"{name}: needed by a sequence of {len(sequence.steps)} steps")
    mutants.save(found)
    untested = [name for name in names if name not in found]
    click.echo(
        f"{len(found)} of {len(names)} hints have a sequence. Not: {', '.join(untested) or 'none'}"
    )
    return not untested


main()
