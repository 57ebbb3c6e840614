"""Plays random stories on a real control plane and through `simulate`, and prints what differs."""

import logging
import shlex
from collections import Counter
from pathlib import Path

import click

from tests.stories.cluster import open_cluster
from tests.stories.comparison import differences, write_command
from tests.stories.generator import CHANGES, generate
from tests.stories.outcomes import RealOutcome
from tests.stories.recorder import read_recordings, record, save

_FOLDER = click.Path(file_okay=False, path_type=Path)
_SIDE_BY_SIDE = 50


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--stories", default=200, help="How many stories to play.")
@click.option("--seed", default=0)
@click.option("--story", "names", multiple=True, help="Only this story, such as drain-7-3.")
@click.option("--save", "saved", type=_FOLDER, help="Write the recordings to this folder.")
@click.option("--replay", type=_FOLDER, help="Compare with saved recordings; start nothing.")
@click.option("--inputs", type=_FOLDER, help="Write each differing story's input files here.")
def main(stories, seed, names, saved, replay, inputs):
    logging.disable(logging.WARNING)
    if replay:
        recordings = (
            each for each in read_recordings(replay) if not names or each["name"] in names
        )
    else:
        every = len(CHANGES)
        names = names or [f"{CHANGES[i % every]}-{seed}-{i // every}" for i in range(stories)]
        recordings = _record(names, saved)
    total, differing, harms = 0, 0, Counter()
    for recording in recordings:
        found = differences(recording)
        total, differing = total + 1, differing + bool(found)
        harms.update(RealOutcome(recording).harms or ["no harm"])
        for difference in found:
            click.echo(f"{recording['name']}: {difference}")
        if found and inputs:
            (folder := inputs / recording["name"]).mkdir(parents=True, exist_ok=True)
            click.echo(f"  kubesched {shlex.join(write_command(recording, folder))}")
    if not total:
        raise click.UsageError("No story was selected.")
    seen = ", ".join(f"{count} {harm}" for harm, count in harms.most_common())
    click.echo(f"{differing} of {total} stories differ (real cluster: {seen})")
    raise SystemExit(bool(differing))


def _record(names, saved):
    with open_cluster() as cluster:
        for start in range(0, len(names), _SIDE_BY_SIDE):
            recordings = record(cluster, [*map(generate, names[start : start + _SIDE_BY_SIDE])])
            if saved:
                save(recordings, saved / f"{names[start]}.jsonl.xz")
            yield from recordings


if __name__ == "__main__":
    main()
