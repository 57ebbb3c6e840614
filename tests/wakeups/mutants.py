"""Shows that the property can fail: with any one hint made to skip always, a sequence fails."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from kubesched import Action
from tests.wakeups.sequences import Sequence, draw, replay, shrink, theme_of
from tests.wakeups.world import Setup, World

RECORDED = Path(__file__).with_name("mutant_sequences.jsonl")

# A pod that names its node never reaches the queue, and a preemptor is woken in other ways too.
_EXEMPT = "NodeName", "DefaultPreemption", "Injector"

# After this many seeds, a theme is passed over if no wanted hint has said Queue in it.
_SEEDS_BEFORE_SKIPPING = 300


def default_hints():
    names = set()
    for setup in Setup(), Setup(default_spread=True):
        with World(setup) as world:
            names.update(name for name, _, _ in _hints(world))
    # Devices serve extended resources from this release on.
    with World(Setup(release="1.36")) as world:
        names.update(name for name, _, _ in _hints(world) if re.search("Dynamic|Device", name))
    return sorted(names)


def needs_hint(sequence, name):
    """Whether the sequence loses a wake-up if the hint always skips, and only then."""
    violation = replay(sequence, partial(_always_skip, name)).violation
    lost = violation is not None and violation.rule == "lost wake-up"
    return lost and replay(sequence).violation is None


def search(names, seeds):
    """Yields each hint that it can with a short sequence that fails without it."""
    wanted, seen_in = set(names), defaultdict(set)
    for nth, seed in enumerate(seeds):
        seen = seen_in[theme_of(seed)]
        if not wanted or (nth > _SEEDS_BEFORE_SKIPPING and wanted.isdisjoint(seen)):
            continue
        queueing = set()
        sequence = draw(seed, partial(_note_queueing, queueing)).sequence
        seen |= queueing
        for name in sorted(wanted & queueing):
            if needs_hint(sequence, name):
                wanted.remove(name)
                failing = replay(sequence, partial(_always_skip, name)).sequence
                yield name, shrink(failing, partial(needs_hint, name=name))


def load():
    records = map(json.loads, RECORDED.read_text().splitlines())
    return {each["hint"]: Sequence(Setup(**each["setup"]), each["steps"]) for each in records}


def save(sequences):
    records = (
        {"hint": name, "setup": setup._asdict(), "steps": steps}
        for name, (setup, steps) in sorted(sequences.items())
    )
    RECORDED.write_text("".join(json.dumps(each) + "\n" for each in records))


def _hints(world):
    """Each with its list and place. One that the framework added is no plugin's own."""
    for plugin, hints in world.framework.requeueing.hints.items():
        if plugin not in _EXEMPT:
            for index, hint in enumerate(world.framework.plugins[plugin].events_to_register()):
                yield f"{plugin}:{hint.kind.KIND.name}:{_spelled(hint.actions)}", hints, index


def _spelled(actions):
    updates = ["UPDATE"] if Action.UPDATE in actions else []
    rest = actions & ~Action.UPDATE if updates else actions
    return "ALL" if actions == Action.ALL else "|".join([each.name for each in rest] + updates)


def _always_skip(target, world):
    for name, hints, index in _hints(world):
        if name == target:
            hints[index] = replace(hints[index], worth_retrying=lambda pod, old, new: False)


def _note_queueing(queueing, world):
    def ask(name, original, pod, old, new):
        if answer := original is None or original(pod, old, new):
            queueing.add(name)
        return answer

    for name, hints, index in _hints(world):
        spy = partial(ask, name, hints[index].worth_retrying)
        hints[index] = replace(hints[index], worth_retrying=spy)
