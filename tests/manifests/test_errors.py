"""Bad input is refused with the file, the place and the fix, and never with a traceback."""

import copy
import gzip
import json
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml

from kubesched.manifests import limits, load
from kubesched.manifests.kinds import WORKLOAD_KINDS
from kubesched.objects import InputError
from kubesched.simulate.expansion import expand
from tests.support.controllers import World
from tests.support.manifests import load_objects, node, pod, pod_spec, workload

DATA = Path(__file__).parent / "data"
POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: cart
  namespace: shop
  labels:
    version: one
spec:
  containers:
    - name: app
      image: cart:1
      resources:
        requests:
          memory: 512Mi
"""
LIST = {"apiVersion": "v1", "items": [node("a"), node("b"), pod("c")], "kind": "List"}
HELM = ["unrendered Helm template", "helm template"]
CUT = ["cut off", "again"]
SPREAD = {"whenUnsatisfiable": "DoNotSchedule"}
BAD_SELECTOR = {"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}
BAD_TERM = {"labelSelector": BAD_SELECTOR, "topologyKey": "zone"}
KEYLESS_TERM = {"labelSelector": {}}


def prefers(side, **term):
    return {side: {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, **term}]}}


BAD = {
    "a bad quantity": (
        POD.replace("512Mi", "512MB"),
        [
            "Pod shop/cart: spec.containers[0].resources.requests.memory: '512MB' is not a "
            "quantity. Write a number with an optional suffix, such as 512Mi or 2G."
        ],
    ),
    "a negative quantity": (POD.replace("512Mi", "-1"), ["requests.memory: -1 is negative"]),
    "a bad quantity in a template": (
        json.dumps(workload("StatefulSet", "db", pod_spec(cpu="1 core"))),
        ["StatefulSet default/db: spec.template.spec.containers[0].resources.requests.cpu"],
    ),
    "a bad quantity on a node": (
        json.dumps(node("a", cpu="four")),
        ["Node a: status.capacity.cpu: 'four' is not a quantity"],
    ),
    "a bad quantity in a new pod's status": (
        POD + "status: {containerStatuses: [{name: app, allocatedResources: {cpu: lots}}]}",
        ["status.containerStatuses[0].allocatedResources.cpu: 'lots' is not a quantity"],
    ),
    "a template action far into a file": (
        f"---\n#{'-' * 9999}\n" * 300 + POD.replace("one", "{{ .Values.v }}"),
        ["line 607", *HELM],
    ),
    "a template action as a value": (POD.replace("one", "{{ .Values.v }}"), ["line 7", *HELM]),
    "a template action on its own line": ("{{- if .Values.on }}\n" + POD, ["line 1", *HELM]),
    "a template action in a block": (
        POD.replace("    version: one", '    {{- include "labels" . | nindent 4 }}'),
        ["line 7", *HELM],
    ),
    "a template action in quotes": (
        POD.replace("cart:1", '"cart:{{ .Values.tag }}"'),
        ["spec.containers[0].image", *HELM],
    ),
    "cut-off JSON": (json.dumps(LIST, indent=1)[:-200], ["line ", *CUT]),
    "JSON cut between items": (json.dumps(LIST).partition(', {"apiV')[0], ["line 1", *CUT]),
    "a cut-off YAML list": (
        yaml.safe_dump(LIST).partition("- apiVersion: v1\n  kind: Pod")[0],
        CUT,
    ),
    "YAML cut in quotes": (POD + '          cpu: "10', ["line 15", *CUT]),
    "YAML cut before the containers": (POD.partition("spec:")[0], ["spec.containers", "cut off"]),
    "cut-off gzip": (gzip.compress(POD.encode())[:-30], CUT),
    "damaged gzip": (b"\x1f\x8b" + b"junk" * 9, ["damaged", "again"]),
    "bad JSON": (
        '{\n"kind": "Pod",\n"spec": {"a" 1 "b"}}',
        ["not valid JSON", "line 3, column 14."],
    ),
    "JSON that lacks a value": (
        '{"kind":\n]}',
        ["shop.yaml: is not valid JSON: expected a value at line 2, column 1."],
    ),
    "bad JSON in a later document": ('{}\n---\n{"a" 1 "b"}\n---\n{}', ["JSON", "line 3, column 6"]),
    "bad YAML after JSON": ("{}\n---\n{}\n---\na: b: c\n", ["line 5: is not valid YAML"]),
    "bad YAML after flow style": (
        '{"items": [], a: b}\n---\na: b: c\n',
        ["line 3: is not valid YAML"],
    ),
    "no kind in YAML after JSON": ("{}\n\n---\na: b\n", ["line 4: the object has no kind"]),
    "a tab": (POD.replace("  name: cart", "\tname: cart"), ["line 4", "not tabs"]),
    "a tab below text like a template": ('a:\n  b: "{{ .c }}"\n\td: e\n', ["line 3", "not tabs"]),
    "a Markdown fence": (f"```yaml\n{POD}```\n", ["line 1", "Markdown"]),
    "no-break spaces": (POD.replace(": ", ":\xa0"), ["no-break space"]),
    "one no-break space": (POD.replace("kind: ", "kind:\xa0"), ["no-break space"]),
    "a number as a label": (
        POD.replace("one", "1.5"),
        ["Pod shop/cart: metadata.labels.version: must be text, not a number", "in quotes"],
    ),
    "replicas in quotes": (
        json.dumps(workload("Deployment", "web", replicas="3")),
        ["spec.replicas: must be a whole number", "without quotes"],
    ),
    "a bad maxSurge": (
        json.dumps(workload("Deployment", "w", strategy={"rollingUpdate": {"maxSurge": "a"}})),
        ["spec.strategy.rollingUpdate.maxSurge", "25%"],
    ),
    "a mistyped effect": (
        json.dumps(pod("a", tolerations=[{"key": "k", "effect": "noschedule"}])),
        ["spec.tolerations[0].effect", "NoSchedule"],
    ),
    "a spread constraint with no maxSkew": (
        json.dumps(pod("a", topologySpreadConstraints=[SPREAD | {"topologyKey": "zone"}])),
        ["spec.topologySpreadConstraints[0].maxSkew: is missing or below 1"],
    ),
    "a spread constraint with no key": (
        json.dumps(pod("a", topologySpreadConstraints=[SPREAD | {"maxSkew": 1}])),
        ["spec.topologySpreadConstraints[0].topologyKey: is missing"],
    ),
    "a mistyped operator in a node's term": (
        json.dumps(pod("a", affinity=prefers("nodeAffinity", preference=BAD_SELECTOR))),
        ["[0].preference.matchExpressions[0].operator: 'in' is not one of In, "],
    ),
    "a mistyped operator in a pod's term": (
        json.dumps(pod("a", affinity=prefers("podAffinity", podAffinityTerm=BAD_TERM))),
        ["podAffinityTerm.labelSelector.matchExpressions[0].operator: 'in' is not one of In, "],
    ),
    "a term with no topologyKey": (
        json.dumps(pod("a", affinity=prefers("podAntiAffinity", podAffinityTerm=KEYLESS_TERM))),
        ["podAffinityTerm.topologyKey: is missing"],
    ),
    "no name": (POD.replace("  name: cart\n", ""), ["the Pod on line 1: metadata.name"]),
    "no kind": ("---\n" + POD.replace("kind: Pod\n", ""), ["line 2: the object has no kind"]),
    "a table": ("NAME   READY\ncart   1/1\n", ["line 1: expected an object"]),
    "an unknown alias": (POD.replace("one", "*one"), ["line 7", "*one"]),
    "an alias of itself": ("a: &a [*a]", ["line 1", "*a"]),
    "binary data": (bytes(range(3, 256)), ["is not text"]),
    "a kustomization": (
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n",
        ["kubectl kustomize"],
    ),
    "deep YAML": ("a: " + "[" * 100_000, ["line 1", "limit of 200 levels"]),
    "deep JSON": ('{"a":' * 100_000, ["line 1", "limit of 200 levels"]),
    "JSON just too deep": ('{"a":' * 300 + "1" + "}" * 300, ["limit of 200 levels"]),
    "depth by aliases": (
        "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [[[[[*a{n}]]]]]\n" for n in range(300)),
        ["limit of 200 levels"],
    ),
    "a billion laughs": (
        "a0: &a0 ha\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
        ["aliases expand past the limit"],
    ),
    "too many replicas": (
        json.dumps(workload("Deployment", "web", replicas=2**31 - 1)),
        ["Deployment default/web: spec.replicas", "500,000"],
    ),
    "too many large replicas": (
        json.dumps(workload("Deployment", "web", pod_spec(image="x" * 10**5), replicas=10**5)),
        ["Deployment default/web", "4,096 MiB"],
    ),
    "too many daemons": (
        json.dumps(
            [f(f"n{n}") for n in range(710) for f in (node, partial(workload, "DaemonSet"))]
        ),
        ["DaemonSet default/n704", "500,000"],
    ),
    "too many replicas in all": (
        json.dumps([workload("Job", name, parallelism=300_000) for name in "ab"]),
        ["Job default/b", "500,000"],
    ),
}


def write(folder, content):
    path = folder / "shop.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("case", BAD)
def test_the_error_names_the_file_the_place_and_the_fix(case, tmp_path):
    content, phrases = BAD[case]
    path = write(tmp_path, content)
    with pytest.raises(InputError) as caught:
        load([path])
    assert str(caught.value).startswith(f"{path}: ")
    for phrase in phrases:
        assert phrase in str(caught.value)


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        *(
            pytest.param(*BAD[case], id=case)
            for case in ("a bad quantity", "a template action as a value", "cut-off JSON")
        ),
        pytest.param(POD, ["no nodes", "kubectl get nodes"], id="no nodes"),
    ],
)
def test_the_command_exits_2(content, phrases, tmp_path):
    path = write(tmp_path, content)
    command = [sys.executable, "-m", "kubesched", "simulate", "-f", str(path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr
    for phrase in (str(path), *phrases):
        assert phrase in done.stderr


@pytest.mark.parametrize(
    ("marker", "fix"),
    [
        ("kustomization.yaml", "kubectl kustomize"),
        ("Chart.yaml", "helm template"),
        ("a.txt", "no .yaml"),
    ],
)
def test_a_folder_that_cannot_be_read_as_it_is(marker, fix, tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / marker).write_text("resources: []\n")
    with pytest.raises(InputError, match=fix):
        load([tmp_path])


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: cannot be read: No such file"):
        load([tmp_path / "absent.yaml"])


def test_a_file_past_the_size_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 8,192 MiB"):
        load([tmp_path / "huge.json"])


def test_the_size_limit_holds_after_gunzip(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 5000)
    with pytest.raises(InputError, match="is larger than the limit"):
        load([write(tmp_path, gzip.compress(f"---\n{POD}".encode() * 100))])


def test_too_many_objects(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OBJECTS", 2)
    with pytest.raises(InputError, match="limit of 2 objects"):
        load([write(tmp_path, json.dumps(LIST))])


CAPPED = """
import resource, sys
from kubesched.manifests import load
from kubesched.objects import InputError
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 300 * 2**20,) * 2)
for path in sys.argv[1:]:
    try:
        load([path])
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_refusals_need_little_memory(tmp_path):
    noise = gzip.compress(random.Random(0).randbytes(2**18).hex().encode(), 1)
    files = {
        "spaces": gzip.compress(b"[{}," + b" " * 2**20) + gzip.compress(b" " * 2**20) * 4000,
        "one JSON string": gzip.compress(b'{"a": "') + noise * 40,
        "one YAML scalar": gzip.compress(b"a: ") + noise * 40,
        "laughs": BAD["a billion laughs"][0].encode(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-c", CAPPED, *files]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    lines = done.stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == list(files)
    assert all("limit" in line for line in lines)


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def damaged_objects(count, seed):
    """The sample cluster and release, with one value replaced by one of another type."""
    generator = random.Random(seed)
    objects = [
        json.loads(json.dumps(each))
        for name in ("cluster.yaml", "release.yaml")
        for each in yaml.safe_load_all((DATA / name).read_text("utf-8"))
        if each
    ]
    for _ in range(count):
        damaged = copy.deepcopy(objects)
        holder, key = generator.choice(list(_places(damaged)))
        holder[key] = generator.choice(
            [None, "", "x", 7, -1, 1.5, True, [], {}, [None], ["x"], {"x": []}, [{}]]
        )
        yield damaged


def test_no_value_of_the_wrong_type_ends_in_a_traceback(tmp_path):
    refused = 0
    for damaged in damaged_objects(80, seed=0):
        try:
            given = load_objects(tmp_path, *damaged, namespace="shop")
        except InputError:
            refused += 1
            continue
        for obj in given.objects:
            if obj.KIND.name in WORKLOAD_KINDS:
                expand(obj, given)
        World(tmp_path, *damaged, namespace="shop").close()
    assert 10 < refused < 70
