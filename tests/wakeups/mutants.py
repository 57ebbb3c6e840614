"""Shows that the property has teeth: with any one hint made to skip always, a sequence fails."""

import json
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from kubesched import Action
from tests.wakeups.sequences import Sequence, draw, replay, shrink, theme_of
from tests.wakeups.world import Setup, World

CONVICTIONS = Path(__file__).with_name("convictions.jsonl")

# A pod that names its node never reaches the queue, and a preemptor is woken in other ways too.
_EXEMPT = "NodeName", "DefaultPreemption", "Tripwire"

# After this many seeds, a theme is passed over if no wanted hint has said Queue in it.
_SURVEY = 300


def default_hints():
    names = set()
    for setup in Setup(), Setup(default_spread=True):
        with World(setup) as world:
            names.update(name for name, _, _ in _hints(world))
    return sorted(names)


def convicts(sequence, name):
    """Whether the sequence loses a wake-up if the hint is mute, and only then."""
    violation = replay(sequence, partial(_mute, name)).violation
    lost = violation is not None and violation.rule == "lost wake-up"
    return lost and replay(sequence).violation is None


def search(names, seeds):
    """Yields each hint that it can with a short sequence that convicts it."""
    wanted, heard_in = set(names), defaultdict(set)
    for nth, seed in enumerate(seeds):
        heard = heard_in[theme_of(seed)]
        if not wanted or (nth > _SURVEY and wanted.isdisjoint(heard)):
            continue
        spoke = set()
        sequence = draw(seed, partial(_listen, spoke)).sequence
        heard |= spoke
        for name in sorted(wanted & spoke):
            if convicts(sequence, name):
                wanted.remove(name)
                failing = replay(sequence, partial(_mute, name)).sequence
                yield name, shrink(failing, partial(convicts, name=name))


def load():
    records = map(json.loads, CONVICTIONS.read_text().splitlines())
    return {each["hint"]: Sequence(Setup(**each["setup"]), each["steps"]) for each in records}


def save(convictions):
    records = (
        {"hint": name, "setup": setup._asdict(), "steps": steps}
        for name, (setup, steps) in sorted(convictions.items())
    )
    CONVICTIONS.write_text("".join(json.dumps(each) + "\n" for each in records))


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


def _mute(target, world):
    for name, hints, index in _hints(world):
        if name == target:
            hints[index] = replace(hints[index], worth_retrying=lambda pod, old, new: False)


def _listen(spoke, world):
    def ask(name, original, pod, old, new):
        if answer := original is None or original(pod, old, new):
            spoke.add(name)
        return answer

    for name, hints, index in _hints(world):
        spy = partial(ask, name, hints[index].worth_retrying)
        hints[index] = replace(hints[index], worth_retrying=spy)
