"""What becomes of the values that a snapshot leaves out."""

import copy
import json

import pytest
from click.testing import CliRunner

import kubesched
from kubesched import InputError, Plugin, Status
from kubesched.cli import main
from tests.support.docs import ROOT
from tests.support.extender import Extender, only
from tests.support.manifests import node, pod, pod_spec, workload

TIER = "example.com/tier"
STORED = ROOT / "tests" / "promises" / "3fb4765"


def web(kind="Deployment"):
    made = workload(kind, "web", pod_spec(cpu=1), replicas=2)
    template = made["spec"]["template"]
    template["metadata"]["annotations"] = {TIER: "gold", "checksum/config": "abc"}
    template["spec"]["hostname"] = "shop"
    template["spec"]["volumes"] = [{"name": "keys", "secret": {"secretName": "one"}}]
    template["spec"]["containers"][0] |= {"env": [{"name": "A", "value": "1"}], "args": ["-x"]}
    return made


@pytest.fixture
def save(tmp_path):
    def save(*objects, **options):
        path = tmp_path / "snapshot.json"
        kubesched.load(node("n", cpu=8), objects).simulate().cluster.snapshot(path, **options)
        return path

    return save


def reader(read, **declarations):
    def filter_node(self, state, pod, node):
        return None if read(pod) else Status.unschedulable("missed")

    return type("Reader", (Plugin,), {"filter_node": filter_node, **declarations})


def unchecked(result):
    return [each["what"] for each in result.unchecked if each["what"] in ("annotations", "fields")]


EDITS = {
    "annotation": lambda t: t["metadata"]["annotations"].update({"checksum/config": "abd"}),
    "no annotation": lambda t: t["metadata"]["annotations"].pop("checksum/config"),
    "kept annotation": lambda t: t["metadata"]["annotations"].update({TIER: "tin"}),
    "environment": lambda t: t["spec"]["containers"][0]["env"][0].update(value="2"),
    "secret's name": lambda t: t["spec"]["volumes"][0]["secret"].update(secretName="two"),
    "no hostname": lambda t: t["spec"].pop("hostname"),
}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize("keep", [(), TIER])
def test_a_release_rolls_out_exactly_if_it_changes_something(kind, keep, save, tmp_path):
    kubesched.load(save(web(kind), keep_annotations=keep)).snapshot(again := tmp_path / "2.json")
    for path in (tmp_path / "snapshot.json", again):
        assert kubesched.load(path, web(kind)).simulate().to_dict()["pods"] == []
        for name, edit in EDITS.items():
            edit((release := web(kind))["spec"]["template"])
            assert len(kubesched.load(path, release).simulate().to_dict()["pods"]) == 2, name


@pytest.mark.parametrize(("value", "injected"), [("true", True), ("false", False)])
def test_the_marks_of_sidecar_injectors_keep_their_meaning(value, injected, save):
    made = web()
    made["spec"]["template"]["metadata"]["annotations"]["sidecar.istio.io/inject"] = value
    result = kubesched.load(save(made)).simulate(scale={"web": 3})
    assert any(each["kind"] == "Istio" for each in result.unchecked) == injected


def test_a_pod_that_is_given_again_stays(save):
    bare = pod("bare", meta={"annotations": {TIER: "gold"}}, hostname="shop")
    assert kubesched.load(save(bare), bare).simulate().to_dict()["pods"] == []


def test_a_release_is_still_compared_with_all_that_the_oldest_snapshots_hold():
    [same] = kubesched.manifests.read_documents(STORED / "same_web.yaml")
    changed = copy.deepcopy(same)
    changed["spec"]["template"]["spec"]["hostname"] = "shop"
    for release, placed in ((same, 0), (changed, 2)):
        answer = kubesched.load(STORED / "snapshot.json", release).simulate().to_dict()
        assert answer["summary"]["scheduled"] == placed


@pytest.mark.parametrize(
    "read",
    [
        lambda pod: pod.annotations.get(TIER) == "gold",
        lambda pod: pod.metadata.annotations[TIER] == "gold",
        lambda pod: (TIER, "gold") in pod.annotations.items(),
        lambda pod: "gold" in pod.annotations.values(),
        lambda pod: dict(pod.annotations)[TIER] == "gold",
        lambda pod: (pod.annotations | {})[TIER] == "gold",
        lambda pod: "gold" in json.dumps(pod.annotations),
        lambda pod: pod.raw["metadata"]["annotations"][TIER] == "gold",
    ],
)
def test_a_plugin_that_reads_an_omitted_value_leaves_the_answer_unchecked(read, save):
    options = {"plugin": reader(read), "scale": {"web": 3}}
    result = kubesched.load(save(web())).simulate(**options)
    assert set(unchecked(result)) == {"annotations"}
    assert any(TIER in each["detail"] for each in result.unchecked)

    declaring = reader(read, reads_annotations=["example.com/*", "checksum/config"])
    for asked in ({"keep_annotations": "*"}, {"plugin": declaring}):
        result = kubesched.load(save(web(), **asked)).simulate(**options)
        assert (unchecked(result), result.to_dict()["summary"]["scheduled"]) == ([], 1)


def test_every_question_reports_an_omitted_value(save):
    cluster, plugin = kubesched.load(save(web())), reader(lambda pod: pod.annotations.get(TIER))
    for result in (
        cluster.explain("deployment/web", plugin=plugin),
        cluster.capacity("web", plugin=plugin),
        cluster.compare(plugin=plugin, scale={"web": 3}, seeds=1, jobs=1),
    ):
        assert unchecked(result) == ["annotations"], result


def test_keys_and_kept_fields_are_read_freely(save):
    plugin = reader(
        lambda pod: (
            TIER in pod.annotations
            and not pod.annotations.get("absent")
            and not pod.raw["spec"].get("hostNetwork")
        )
    )
    result = kubesched.load(save(web())).simulate(plugin=plugin, scale={"web": 3})
    assert (unchecked(result), result.to_dict()["summary"]["scheduled"]) == ([], 1)


def test_a_plugin_that_reads_an_omitted_field_leaves_the_answer_unchecked(save):
    plugin = reader(
        lambda pod: pod.raw["spec"].get("hostname") and not pod.raw["spec"].get("subdomain"),
        reads_fields=["Pod.spec.hostname", "Pod.spec.subdomain"],
    )
    for asked, expected in (({}, (["fields"], 0)), ({"plugin": plugin}, ([], 1))):
        result = kubesched.load(save(web(), **asked)).simulate(plugin=plugin, scale={"web": 3})
        assert (unchecked(result), result.to_dict()["summary"]["scheduled"]) == expected


def test_a_declaration_must_be_a_list(save):
    with pytest.raises(InputError, match="reads_annotations must be a list of strings"):
        save(plugin=reader(bool, reads_annotations=TIER))


def test_the_option_repeats(plane):
    values = {"a.io/x": "1", "b.io/y": "2", "c.io/z": "3"}
    plane.client.patch("Namespace", "default", {"metadata": {"annotations": values}})
    flags = ["--keep-annotations=a.io/*", "--keep-annotations=b.io/y"]
    done = CliRunner().invoke(main, ["snapshot", f"--kubeconfig={plane.kubeconfig}", *flags])
    [saved] = (e for e in json.loads(done.stdout)["items"] if e["metadata"]["name"] == "default")
    kept = [saved["metadata"]["annotations"][key] for key in values]
    assert kept == ["1", "2", "(omitted by kubesched)"]


@pytest.mark.parametrize("cached", [False, True])
def test_an_extender_that_is_sent_a_snapshots_objects_is_unchecked(cached, save):
    with Extender(filter=only("n")) as extender:
        config = {"extenders": [extender.config(nodeCacheCapable=cached)]}
        whole = kubesched.load(node("n", cpu=8), web())
        assert whole.simulate(config=config).ok
        saved = kubesched.load(save(web()))
        assert saved.simulate(config=config).ok
        assert unchecked(saved.simulate(config=config, scale="web=3")) == ["fields"]
        assert unchecked(saved.explain("deployment/web", config=config)) == ["fields"]


def test_a_snapshot_of_a_cluster_written_by_hand_lacks_no_kind(save):
    assert kubesched.load(save(web())).simulate(cronjobs=True, autoscale="max").unchecked == []
