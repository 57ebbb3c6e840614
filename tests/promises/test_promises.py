"""The names, flags, JSON keys and stored files that a released manual shows still work."""

import gzip
import json
import shlex
from importlib.metadata import entry_points
from pathlib import Path

import click
import pytest
import yaml

from kubesched.cli import main
from kubesched.explain.flight_recorder import Recorder, RecordQuery
from kubesched.framework.plugin import METHODS
from kubesched.manifests import load
from kubesched.testing import Cluster, node, pod
from tests.promises.release import Release, lost_keys, narrowed
from tests.support.public import EXPORTS, mismatch, owners, parts

RELEASES = [Release(path.parent) for path in sorted(Path(__file__).parent.glob("*/promises.yaml"))]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda each: each.folder.name)


def each_of(section):
    cases = [
        pytest.param(release, entry, id=f"{release.folder.name} {entry.partition(' -')[0]}")
        for release in RELEASES
        for entry in release.promises.get(section, ())
    ]
    return pytest.mark.parametrize(("release", "entry"), cases)


def broken_name(owner, signature):
    name, shown = parts(signature)
    holder = owners().get(owner)
    if name not in ([*dir(holder), *getattr(holder, "__members__", ())] if owner else EXPORTS):
        return "is gone"
    if shown is None:
        return ""
    return mismatch(shown, getattr(holder, name) if owner else EXPORTS[name])


def broken_flags(line):
    name, *arguments = shlex.split(line)
    command = main.get_command(click.Context(main), name)
    try:
        parsed = command.make_context(name, list(arguments)).params
    except click.UsageError as error:
        return [error.format_message()]
    flags = [each.partition("=")[0] for each in arguments]
    return [
        f"{flag} does not repeat"
        for option in command.params
        for flag in option.opts
        if flags.count(flag) > 1 and not isinstance(parsed[option.name], tuple | list)
    ]


@each_release
def test_python_names_keep_their_members_and_parameters(release):
    faults = {each: broken_name(*each) for each in release.signatures("python")}
    assert {each: fault for each, fault in faults.items() if fault} == {}


@each_release
def test_plugins_may_define_the_same_methods(release):
    promised = dict(parts(signature) for _, signature in release.signatures("hooks"))
    assert {name: list(METHODS[name]) for name in promised} == promised


@each_of("flags")
def test_command_lines_parse(release, entry, monkeypatch):
    monkeypatch.chdir(release.folder)
    assert broken_flags(entry) == []


def test_the_programs_keep_their_names():
    programs = entry_points(group="console_scripts")
    assert callable(programs["kubesched"].load())
    assert callable(programs["kubectl-explain_scheduling"].load())


@each_of("answers")
def test_commands_print_the_same_keys_and_values(release, entry):
    answer, values = release.answer(entry), release.promises["answers"][entry]["values"]
    assert lost_keys(json.loads((release.folder / "keys.json").read_text())[entry], answer) == []
    assert narrowed(answer, values) == values


@each_release
def test_the_recorder_keeps_its_keys(release):
    with Cluster() as cluster:
        scheduler = cluster._simulation.scheduler
        scheduler.observers.append(recorder := Recorder(scheduler))
        cluster.add(node("a"), node("b", cpu=8), pod("small", cpu=1), pod("large", cpu=9))
        cluster.run()
        answer = json.loads(
            json.dumps(recorder.decisions(RecordQuery()) | {"queue": recorder.queue(RecordQuery())})
        )
    assert lost_keys(release.promises.get("recorder", "").split(), answer) == []


@each_of("snapshots")
def test_a_snapshot_opens_whole_and_keeps_its_meaning(release, entry):
    stored = (release.folder / entry).read_bytes()
    items = yaml.load(gzip.decompress(stored) if ".gz" in entry else stored, yaml.CSafeLoader)[
        "items"
    ]
    manifests = load([str(release.folder / entry)])
    assert not manifests.warnings
    assert {obj.uid: obj.raw for obj in manifests.objects} == {
        item["metadata"]["uid"]: item for item in items
    }
    for name in ("pending pod", "drain", "same template", "other environment"):
        assert release.answer(name, entry) == release.answer(name)


@pytest.mark.parametrize(
    ("owner", "signature", "fault"),
    [
        ("", "Scheduler", "is gone"),
        ("Nodes", "weigh(resource)", "is gone"),
        ("Nodes", "free(name)", "has no parameter name, but resource"),
        ("Nodes", "short_of(amount, resource)", "has amount in another place"),
        ("Nodes", "short_of(resource)", "also needs amount"),
    ],
)
def test_a_broken_name_is_noticed(owner, signature, fault):
    assert broken_name(owner, signature) == fault


@pytest.mark.parametrize(
    "line", ["simulate -f a --absent", "simulate -f a -o xml", "simulate -f a --seed=1 --seed=2"]
)
def test_a_broken_flag_is_noticed(line):
    assert len(broken_flags(line)) == 1


def test_a_lost_key_a_changed_type_and_a_changed_value_are_noticed():
    answer = {"pods": [{"nodeName": "a", "attempts": "1"}]}
    promised = [".pods[].node", ".pods[].attempts: number"]
    assert lost_keys([*promised, ".pods", ".pods[].nodeName: text"], answer) == promised
    for values in ({"pods": []}, {"pods": [{"nodeName": "b"}]}, {"summary": {}}):
        assert narrowed(answer, values) != values
