"""Sends random clusters to the real kube-scheduler and to kubesched, and prints what differs."""

import gzip
import json
import logging
import math
from collections import Counter
from pathlib import Path

import click
import yaml

from kubesched import Features
from kubesched.sandbox import ApiError
from kubesched.sandbox.binaries import VERSIONS, find_binaries
from kubesched.scheduler.release import ReleaseOptions
from tests.differential.generator import FAMILIES, GATED_FAMILY, PROBES_PER_CASE, generate
from tests.differential.generator.gated_devices import GATES
from tests.differential.recorder import recording
from tests.differential.shrink import shrink
from tests.support.conformance import differences, read_cases

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--probes", default=2000, help="How many pods to ask about.")
@click.option("--kubernetes-version", "release", default="1.34", type=click.Choice(list(VERSIONS)))
@click.option("--feature-gates", "gates", multiple=True, help="For both sides, such as Name=true.")
@click.option("--seed", default=0)
@click.option("--family", "families", multiple=True, type=click.Choice([*FAMILIES, GATED_FAMILY]))
@click.option("--case", "names", multiple=True, help="Only this case, such as spread-7-3.")
@click.option("--save", type=_FOLDER, help="Write the recordings to this folder.")
@click.option("--replay", type=_FOLDER, help="Compare with saved recordings; start nothing.")
@click.option("--shrink", "seconds", default=60, help="Seconds in all to spend on shrinking.")
def main(probes, release, gates, seed, families, names, save, replay, seconds):
    # Some probes make a plugin fail on purpose, which the scheduler would log.
    logging.disable(logging.ERROR)
    gates = ReleaseOptions.read(release, gates).gates
    if any(each.startswith(GATED_FAMILY) for each in (*families, *names)):
        gates |= GATES
        families = [GATED_FAMILY]
    has_devices = Features.of(release, gates).dynamic_resources
    families = families or [each for each in FAMILIES if has_devices or each != "dra"]
    tally = Counter()
    if replay:
        for case in read_cases(replay):
            if case["name"].partition("-")[0] in families and case["name"] in (
                names or [case["name"]]
            ):
                _compare(case, tally)
    else:
        _run(names or _names(families, seed, probes), release, gates, save, seconds, tally)
    differing = tally.pop("differing", 0)
    if not tally:
        raise click.UsageError("No probe was selected.")
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in tally.most_common())
    click.echo(f"{differing} of {tally.total()} probes differ (upstream: {outcomes})")
    raise SystemExit(bool(differing))


def _names(families, seed, probes):
    cases = range(math.ceil(probes / PROBES_PER_CASE))
    return [f"{families[i % len(families)]}-{seed}-{i // len(families)}" for i in cases]


def _run(names, release, gates, save, seconds, tally):
    with recording(find_binaries(release), gates) as record:
        failures = []
        for name in names:
            case = record(generate(name, release, gates))
            if save:
                _save(case, save)
            if found := _compare(case, tally):
                failures.append((name, found[0]))
        # A few small cases are worth more than many that are half shrunk.
        for name, difference in failures[: math.ceil(seconds / 60)]:
            _show_small(record, generate(name, release, gates), difference, min(seconds, 60))


def _save(case, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{case['name']}.jsonl.gz").write_bytes(
        gzip.compress(f"{json.dumps(case)}\n".encode())
    )


def _compare(case, tally):
    found = differences(case)
    for difference in found:
        click.echo(f"{case['name']} {difference}")
    tally.update(probe["expect"]["outcome"] for probe in case["probes"])
    tally["differing"] += len({difference.probe for difference in found})
    return found


def _show_small(record, draft, difference, seconds):
    def alike(candidate):
        try:
            found = differences(record(candidate))
        except ApiError:  # Something that the server requires was taken away.
            return []
        return [d for d in found if (d.probe, d.field) == (difference.probe, difference.field)]

    small = shrink(draft, difference.probe, alike, seconds)
    if found := alike(small):
        # The round trip keeps YAML from writing shared parts as aliases.
        text = yaml.safe_dump(json.loads(json.dumps(small)), default_flow_style=None)
        click.echo(f"--- # shrunk\n{text}{found[0]}")
    else:
        click.echo(f"{draft['name']} {difference.probe}: upstream did not repeat its answer")


if __name__ == "__main__":
    main()
