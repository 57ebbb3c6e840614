"""A snapshot gives the answers of the dump that it was made from."""

import ast
import json
import random
import re
from pathlib import Path

import pytest

import kubesched
from kubesched.manifests import allow_list
from kubesched.manifests.redaction import Redactor
from kubesched.manifests.revisions import EXACT
from kubesched.objects import Pod
from kubesched.plugins.coscheduling import LABEL
from tests.stories import generator as stories
from tests.support import manifests
from tests.support.conformance import read_cases
from tests.support.docs import ROOT
from tests.support.markers import MARKER, served_classes, with_markers

EXAMPLES = ROOT / "examples" / "plugins"
PLUGINS = ["Coscheduling", *(EXAMPLES / f"{name}.py" for name in ("gpu_packer", "team_nodes"))]
SOURCE = Path(kubesched.__file__).parent


@pytest.fixture(scope="module")
def corpus():
    return read_cases(ROOT / "tests" / "conformance" / "corpus")


@pytest.fixture(scope="module")
def keys(syntax):
    """All that looks like the key of an annotation in the source."""
    texts = {node.value for _, node in syntax if isinstance(node, ast.Constant)}
    found = (each for each in map(str, texts) if re.fullmatch(r"[a-z.-]+\.[a-z]+/[\w.-]+", each))
    return sorted(each for each in found if not each.startswith("kubesched.io/"))


def both(dump, tmp_path, **options):
    """The dump's file and its snapshot's."""
    full, saved = tmp_path / "dump.json", tmp_path / "snapshot.json"
    full.write_text(json.dumps(dump))
    kubesched.load(full).snapshot(saved, **options)
    assert MARKER in full.read_text()
    assert MARKER not in saved.read_text()
    return full, saved


def answer(result, path):
    return json.loads(json.dumps(result.to_dict()).replace(str(path), "input"))


@pytest.mark.parametrize("seed", range(24))
def test_decisions(seed, corpus, schema, tmp_path):
    case = corpus[seed * len(corpus) // 24]
    probes = [probe["pod"] for probe in case["probes"][:8]]
    marked = json.dumps([with_markers(each, schema) for each in (*case["objects"], *probes)])
    # A marker names its path, but a pod has the values of the template that it was made from.
    dump = json.loads(re.sub(r"<\w+\.spec\.template\.", "<Pod.", marked))
    options = {"config": case["config"]} if case["config"] else {"plugin": PLUGINS}
    answers = []
    for path in both(dump, tmp_path, **options):
        cluster = kubesched.load(path)
        results = cluster.explain(all_namespaces=True, **options), cluster.simulate(**options)
        answers.append([answer(each, path) for each in results])
    assert answers[0][0]["pods"]
    assert answers[1] == answers[0]


@pytest.mark.parametrize("name", [f"{kind}-0-{n}" for kind in stories.CHANGES for n in range(12)])
def test_changes(name, schema, keys, tmp_path):
    story, rng = stories.generate(name), random.Random(name)
    objects = [*stories.shared_objects(), *story["objects"], *story["later"]]
    objects = [with_markers(each, schema) for each in objects]
    end = kubesched.load(objects).simulate().cluster._source.manifests(())
    dump = [each.raw for each in end.objects]
    dump = [each if each["kind"] != "Pod" else with_markers(each, schema) for each in dump]
    for each in dump:
        for holder in filter(None, (each, each.get("spec", {}).get("template"))):
            given = {key: rng.choice(("true", "false", "1")) for key in rng.sample(keys, 8)}
            meta = holder.setdefault("metadata", {})
            meta["annotations"] = given | meta.get("annotations", {})
    for pod in (each for each in dump if each["kind"] == "Pod" and rng.random() < 0.3):
        pod["metadata"].setdefault("labels", {})[LABEL] = "gang"
        group = {"name": "gang", "namespace": pod["metadata"]["namespace"]}
        head = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
        if (made := head | {"metadata": group, "spec": {"minMember": 2}}) not in objects:
            objects.append(made)
    dump += [each for each in objects if each["kind"] == "PodGroup"]

    change = story["change"]
    release = [with_markers(each, schema) for each in change["apply"]]
    options = {key: change[key] for key in ("drain", "fail", "scale")} | {"plugin": PLUGINS}
    answers = [
        answer(kubesched.load(path, release).simulate(fail_on_pending=True, **options), path)
        for path in both(dump, tmp_path, plugin=PLUGINS)
    ]
    assert answers[1] == answers[0]


def test_a_release_clears_from_a_snapshot_what_it_clears_from_the_dump(tmp_path):
    release = manifests.workload("StatefulSet", "db")
    end = kubesched.load(manifests.node("n"), release).simulate().cluster._source.manifests(())
    dump = {each.KIND.name: each.raw for each in end.objects}
    dump["Pod"]["metadata"]["labels"]["controller-revision-hash"] = "db-1"
    dump["Pod"]["spec"]["containers"][0]["image"] = "mirror/app:1"
    (empty := tmp_path / "empty.yaml").touch()
    kubesched.load(list(dump.values()), empty).snapshot(saved := tmp_path / "snapshot.json")
    for more, edited in (([], True), ([release], False)):
        found = kubesched.load(saved, *more).simulate().unchecked
        assert found == kubesched.load(list(dump.values()), empty, *more).simulate().unchecked
        assert any("No pod has the template" in each["detail"] for each in found) == edited
        assert any("is empty" in each["detail"] for each in found)


def test_the_fields_that_are_compared_in_full_are_kept():
    kept = allow_list.fields_read(Pod)
    assert allow_list.merged(kept, EXACT) == kept


@pytest.fixture(scope="module")
def syntax():
    """Each node of the code that reads objects, with its file."""
    packages = ("objects", "manifests", "simulate", "questions", "plugins")
    paths = [path for package in packages for path in (SOURCE / package).rglob("*.py")]
    return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def test_each_annotation_whose_value_the_source_looks_up_is_kept(syntax):
    """If this fails, add the key to `_ANNOTATIONS` in manifests/redaction.py."""
    constants, arguments = {}, []
    for path, node in syntax:
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(value)):
                constants[path, name] = constants[name] = value
            case ast.Call(ast.Attribute(ast.Attribute(_, "annotations"), "get"), [key, *_]):
                arguments.append((path, key))
    keys = {key.value for _, key in arguments if isinstance(key, ast.Constant)}
    names = [(path, key.id) for path, key in arguments if isinstance(key, ast.Name)]
    keys |= {constants.get(each) or constants.get(each[1]) for each in names if each[1].isupper()}
    values = {key: "1" for key in keys if isinstance(key, str) and "kubesched.io" not in key}
    assert len(values) > 5
    saved = Redactor().redacted(Pod.from_dict({"metadata": {"annotations": values}}))
    assert [key for key in values if saved["metadata"]["annotations"][key] != "1"] == []


# Files that name fields in order to drop, compare or check them, or that never see a snapshot.
NOT_READERS = ("checksum", "revisions", "typos", "no_break_spaces", "event_kinds")
# Fields that the simulator writes and never reads.
ONLY_WRITTEN = {"blockOwnerDeletion", "ephemeralContainers", "imagePullPolicy"}
ONLY_WRITTEN |= {"extendedResourceClaimStatus", "requestMappings", "requestName", "resourceName"}
# A patch merges these lists by key, and reads nothing from them.
ONLY_WRITTEN |= {"devicePath", "hostAliases", "mountPath", "volumeDevices", "volumeMounts"}


def test_each_field_that_the_source_names_is_kept(schema, syntax):
    """If this fails, add the field to `_UNTYPED` in manifests/allow_list.py."""

    def keys(value):
        items = value.values() if isinstance(value, dict) else value
        inner = (keys(each) for each in items if isinstance(each, dict | list))
        return set(value if isinstance(value, dict) else ()).union(*inner)

    filled = {cls: schema.filled(*cls.KIND[:2]) for cls in served_classes().values()}
    saved = [Redactor().redacted(cls.from_dict(raw)) for cls, raw in filled.items()]
    # One plain word may be anything else too.
    lost = {key for key in keys(list(filled.values())) - keys(saved) if not key.islower()}
    readers = ((path, node) for path, node in syntax if path.stem not in NOT_READERS)
    named = {name: path.name for path, node in readers if (name := field_name(node)) in lost}
    assert {name: file for name, file in named.items() if name not in ONLY_WRITTEN} == {}


def field_name(node):
    """Of a string, or of a field of a `Struct`."""
    if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
        first, *rest = node.target.id.split("_")
        return first + "".join(map(str.title, rest))
    return node.value if isinstance(node, ast.Constant) else None
