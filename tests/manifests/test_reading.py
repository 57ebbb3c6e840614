"""However a file was saved, it gives the clean file's result."""

import codecs
import gzip
import io
import json
import random
import sys
import tracemalloc
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import load as benchmark
from kubesched.manifests import json_reader, load, read_documents, sources, to_yaml, with_kinds
from kubesched.objects import Kind, Object, Pod, Struct
from kubesched.objects.patch import without_nulls

DATA = Path(__file__).parent / "data"
TEXT = (DATA / "cluster.yaml").read_text() + (DATA / "release.yaml").read_text("utf-8")
OBJECTS = [each for each in yaml.safe_load_all(TEXT) if each]
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List", "metadata": {"resourceVersion": ""}}
LOGS = (
    b"==== START logs for container web of pod shop/web ====\n"
    b'{"kind": "Pod", \xff\xfe\x00 not: [valid\n---\nno newline at the end'
    b"==== END logs for container web of pod shop/web ====\n"
)


def typed_lists(*, kind_last=False):
    for obj in OBJECTS:
        items = {"items": [{k: v for k, v in obj.items() if k not in ("kind", "apiVersion")}]}
        head = {"kind": f"{obj['kind']}List", "apiVersion": obj["apiVersion"]}
        yield items | head if kind_last else head | items
    yield {"kind": "EventList", "apiVersion": "v1", "items": None}


def result(*paths):
    manifests = load(paths, namespace="shop")
    objects = [without_nulls(obj.raw) for obj in manifests.objects]
    return objects, manifests.warnings, manifests.skipped, manifests.refused


@pytest.fixture(scope="module")
def clean():
    clean = result(DATA / "cluster.yaml", DATA / "release.yaml")
    assert len(clean[0]) == len(OBJECTS) - 1
    assert clean[1:] == ([], {"ConfigMap": 1}, [])
    return clean


FORMS = {
    "many documents": TEXT.encode(),
    "empty documents": b"---\n---\nnull\n---\n{}\n...\n---\n" + TEXT.encode() + b"---\n# end\n",
    "a YAML list": yaml.safe_dump(LIST).encode(),
    "a JSON list": json.dumps(LIST, indent=4).encode(),
    "JSON with tabs": json.dumps(LIST, indent="\t", ensure_ascii=False).encode(),
    "a bare JSON array": json.dumps(OBJECTS).encode(),
    "a bare YAML sequence": yaml.safe_dump(OBJECTS).encode(),
    "a list in a list": json.dumps(LIST | {"items": [None, LIST]}).encode(),
    "JSON lines": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "JSON values end to end": "".join(map(json.dumps, OBJECTS)).encode(),
    "JSON documents": "\n---\n".join(map(json.dumps, OBJECTS)).encode(),
    "JSON documents with comments": "".join(
        f"--- # one\r\n# Source: a\r\n{json.dumps(each)}\r\n# end\r\n" for each in OBJECTS
    ).encode(),
    "JSON documents, then YAML": (
        f"{json.dumps(OBJECTS[0])}\n---\n{yaml.safe_dump_all(OBJECTS[1:])}".encode()
    ),
    "a JSON list that turns into YAML": json.dumps(LIST).replace('"List"', "List").encode(),
    "joined JSON files with byte-order marks": b"".join(
        json.dumps(each).encode("utf-8-sig") for each in OBJECTS
    ),
    "flow style": yaml.safe_dump_all(OBJECTS, default_flow_style=True).encode(),
    "typed lists": "\n".join(map(json.dumps, typed_lists())).encode(),
    "typed lists with the kind last": yaml.safe_dump_all(typed_lists(kind_last=True)).encode(),
    "cluster-info dump": b"".join(json.dumps(x).encode() + b"\n" + LOGS for x in typed_lists()),
    "cluster-info dump as YAML": b"---\n".join(
        yaml.safe_dump(each).encode() + LOGS * 2 for each in typed_lists()
    ),
    "nulls": json.dumps([{"status": None} | each for each in OBJECTS]).encode(),
    "gzip": gzip.compress(TEXT.encode()),
    "two gzip members": gzip.compress(TEXT[:999].encode()) + gzip.compress(TEXT[999:].encode()),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "a byte-order mark": TEXT.encode("utf-8-sig"),
    "JSON with a byte-order mark": json.dumps(LIST).encode("utf-8-sig"),
    "joined files with byte-order marks": TEXT.replace("\n---", "\n\ufeff---").encode(),
    "Helm's word of a pulled chart": f"Pulled: example/a:1\nDigest: sha256:a\n---\n{TEXT}".encode(),
    "a Latin-1 comment": b"# caf\xe9\n" + TEXT.encode(),
    "UTF-16 from PowerShell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": codecs.BOM_UTF16_BE + json.dumps(LIST).encode("utf-16-be"),
    "UTF-16 with no mark": TEXT.encode("utf-16-le"),
    "UTF-32": TEXT.encode("utf-32"),
    "gzipped UTF-16": gzip.compress(TEXT.encode("utf-16")),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_way_of_saving_gives_the_clean_result(form, clean, tmp_path):
    (tmp_path / "saved").write_bytes(FORMS[form])
    assert result(tmp_path / "saved") == clean


@pytest.mark.parametrize("form", FORMS)
def test_chunks_may_end_anywhere(form, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_CHUNK", random.Random(form).randint(5, 40))
    monkeypatch.setattr(json_reader, "_LOOKAHEAD", 32)
    (tmp_path / "saved").write_bytes(FORMS[form])
    assert result(tmp_path / "saved") == clean


@pytest.mark.parametrize("form", ["many documents", "gzip", "UTF-16 from PowerShell"])
def test_standard_input(form, clean, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS[form])))
    assert result("-") == clean


def test_a_folder_is_read_at_any_depth_and_logs_are_skipped(clean, tmp_path):
    for index, typed in enumerate(typed_lists()):
        folder = tmp_path / f"{index:02}" / "deep"
        folder.mkdir(parents=True)
        (folder / "logs.txt").write_bytes(LOGS)
        (folder / "list.JSON.gz").write_bytes(gzip.compress(json.dumps(typed).encode()))
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git" / "broken.yaml").write_text("{")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert result(tmp_path) == clean


def test_a_file_in_a_folder_that_is_no_manifest_is_named(tmp_path):
    (tmp_path / "values.yaml").write_text("replicas: 3\n")
    assert load([tmp_path]).warnings == [
        f"{tmp_path / 'values.yaml'}: line 1: is left out, because it has no kind."
    ]


SCALARS = {
    **dict.fromkeys(["yes", "on", "y", "Y", "True", "ON"], True),
    **dict.fromkeys(["no", "n", "off", "FALSE"], False),
    "0777": 511,
    "0o17": 15,
    "0x1F": 31,
    "089": 89,
    "1_000": 1000,
    "1e3": 1000,
    "-0b11": -3,
    ".5": 0.5,
    "+1.": 1,
    "1.5e-3": 0.0015,
    "!!str 12": "12",
    '!!int "12"': 12,
    "'no'": "no",
    **{text: text for text in ("1:30", "=", "<<", "2026-01-02", "2026-01-02T03:04:05Z")},
    **{text: text for text in ("123e4567", "yEs", "1.2.3", "0x", "_1", "500m", "1e")},
    "{80: a, yes: b, 0x10: c}": {"80": "a", "true": "b", "16": "c"},
    "{a: 1, a: 2}": {"a": 2},
    "[&a {p: 1, q: 1}, &b {p: 2, r: 2}, {<<: [*a, *b], q: 3}]": [
        {"p": 1, "q": 1},
        {"p": 2, "r": 2},
        {"p": 1, "q": 3, "r": 2},
    ],
    "{p: 1, <<: {p: 2}}": {"p": 2},
    '{"<<": 1}': {"<<": 1},
}


@pytest.fixture
def scalars(tmp_path):
    path = tmp_path / "scalars.yaml"
    values = "".join(f"- {text}\n" for text in SCALARS)
    path.write_text(f"apiVersion: example.com/v1\nkind: A\nmetadata: {{name: a}}\nspec:\n{values}")
    return path


def test_scalars(scalars):
    (document,) = read_documents(scalars)
    assert json.dumps(document["spec"], sort_keys=True) == json.dumps(
        list(SCALARS.values()), sort_keys=True
    )


def test_kubectl_reads_scalars_the_same(scalars, plane):
    output = plane.kubectl("label", "--local", "-f", str(scalars), "a=b", "-o", "json")
    assert json.loads(output)["spec"] == read_documents(scalars)[0]["spec"]


TEXTS = st.sampled_from([*SCALARS, "", "~", "null", "0o7", "1e5"]) | st.text()
VALUES = st.recursive(
    TEXTS | st.integers(-(2**63), 2**63) | st.floats(-1e30, 1e30) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(VALUES)
def test_written_yaml_reads_back_the_same(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_text(to_yaml({"items": value}), "utf-8")
    assert read_documents(path) == [{"items": value}]
    assert yaml.safe_load(path.read_text("utf-8")) == {"items": value}


def test_generated_names_and_uids_are_distinct_and_the_same_each_time(tmp_path):
    pod = "{apiVersion: v1, kind: Pod, metadata: {generateName: a-}, spec: {containers: [{}]}}"
    (tmp_path / "pods.yaml").write_text(f"---\n{pod}\n" * 50)
    first, second = (
        [(obj.name, obj.uid) for obj in load([tmp_path]).objects if isinstance(obj, Pod)]
        for _ in range(2)
    )
    assert first == second
    assert len(dict(first)) == len(set(dict(first).values())) == 50
    assert all(name.startswith("a-") for name, _ in first)


PADDING = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "data": "x" * 10_000})


def as_list(items):
    return f'{{"apiVersion": "v1", "items": [{",".join(items)}], "kind": "List"}}'


@pytest.mark.parametrize(
    "documents",
    [
        pytest.param(lambda pods: [as_list([PADDING] * 6000 + pods)], id="one list"),
        pytest.param(lambda pods: [PADDING] * 6000 + pods, id="many small documents"),
        pytest.param(lambda pods: [as_list([PADDING] * 3000)] * 2 + pods, id="large lists"),
        pytest.param(
            lambda pods: [as_list([PADDING] * 6000), *(f"{pod[:-1]},}}" for pod in pods)],
            id="a large list, then YAML",
        ),
    ],
)
def test_a_large_file_is_never_held_whole(documents, tmp_path):
    path = tmp_path / "dump.json"
    path.write_text("\n---\n".join(documents(list(map(json.dumps, benchmark.objects(nodes=1))))))
    tracemalloc.start()
    try:
        pods, *_ = benchmark.measure(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert pods == benchmark.PODS_PER_NODE
    assert peak < path.stat().st_size / 2


def test_replicas_that_share_their_parts_read_as_they_would_alone(tmp_path):
    pods = [benchmark.pod(index, nodes=2) for index in range(3)]
    pods[1]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "7"
    (tmp_path / "pods.json").write_text(json.dumps(pods))
    for shared, raw in zip(load([tmp_path]).objects, pods, strict=False):
        alone = Pod.from_dict(raw)
        assert (shared.metadata, shared.spec, shared.status) == (
            alone.metadata,
            alone.spec,
            alone.status,
        )


class GroupSpec(Struct, frozen=True):
    min_member: int = 0


class PodGroup(Object, frozen=True):
    KIND = Kind("example.com/v1", "PodGroup", "podgroups")

    spec: GroupSpec = GroupSpec()


class OwnPriorityClass(Object, frozen=True):
    KIND = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)


def test_kinds_that_plugins_watch_are_read(tmp_path):
    (tmp_path / "group.yaml").write_text(
        "{apiVersion: example.com/v1, kind: PodGroup, metadata: {name: g}, spec: {minMember: 3}}"
    )
    assert load([tmp_path]).skipped == {"PodGroup": 1}

    objects = with_kinds(
        load([tmp_path, DATA / "cluster.yaml"]), [PodGroup, OwnPriorityClass]
    ).objects
    assert (objects[0].key, objects[0].spec.min_member) == ("default/g", 3)
    assert [obj.name for obj in objects if type(obj) is OwnPriorityClass] == ["standard", "batch"]


def test_logs_are_blanked_wherever_a_chunk_ends():
    log = "\n==== START logs for container a ====\n{\n==== END logs for container a ====\n"
    text = '{"a": 1}' + log + '{"b": "x=y"}' + log
    for size in range(1, len(text)):
        chunks = (text[at : at + size] for at in range(0, len(text), size))
        assert "".join(sources._without_logs(chunks)) == '{"a": 1}\n\n\n\n{"b": "x=y"}\n\n\n\n'
