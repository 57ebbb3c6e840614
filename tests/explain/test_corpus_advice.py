"""On every unschedulable probe of the corpus: concrete causes, and true, sound, complete advice."""

import asyncio
import copy
import re
from pathlib import Path

import pytest

from kubesched import testing
from kubesched.explain.evaluator import Evaluator
from kubesched.explain.results import Evaluation
from kubesched.manifests import Manifests
from kubesched.objects import Node, Pod, parse_quantity
from kubesched.questions.explain.cluster_reports import unexplained_refusal
from kubesched.questions.explain.explanation import Explainer
from kubesched.questions.explain.subjects import Subject
from kubesched.questions.explain.view import View
from kubesched.report.explain import explanation_page
from kubesched.scheduler.config import load_config
from tests.support.conformance import read_cases
from tests.support.objects import parse_object

CASES = [
    case
    for case in read_cases(Path(__file__).parents[1] / "conformance" / "corpus")
    if any(probe["expect"]["outcome"] == "unschedulable" for probe in case["probes"])
]
CORDON = "node.kubernetes.io/unschedulable"
LEAST = {"cpu": "1m", "memory": "1", "ephemeral-storage": "1", "hugepages-2Mi": "2Mi"}


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def is_sound(taint):
    return not taint["key"].startswith(("node.kubernetes.io/", "node-role.kubernetes.io/"))


def holders(spec):
    return [spec, *spec["containers"], *spec.get("initContainers", ())]


def requests_of(holder):
    return holder.get("resources", {}).get("requests", {})


def uncordoned(node):
    node = copy.deepcopy(node)
    taints = node["spec"].get("taints", ())
    node["spec"] |= {"unschedulable": False, "taints": [t for t in taints if t["key"] != CORDON]}
    return node


def single_changes(pod, nodes):
    """By brute force: each as the changed pod, and the changed node if there is one."""
    for resource, least in LEAST.items():
        changed = copy.deepcopy(pod)
        for requests in map(requests_of, holders(changed["spec"])):
            if parse_quantity(requests.get(resource, 0)):
                requests[resource] = least
        yield changed, None
    taints = {str(t): t for node in nodes.values() for t in node.get("spec", {}).get("taints", ())}
    for taint in filter(is_sound, taints.values()):
        changed = copy.deepcopy(pod)
        changed["spec"].setdefault("tolerations", []).append(taint)
        yield changed, None
    for node in nodes.values():
        if node.get("spec", {}).get("unschedulable"):
            yield pod, uncordoned(node)


def followed(advice, pod, nodes):
    """Applies the JSON as a person would."""
    pod = copy.deepcopy(pod)
    for change in advice["requests"]:
        assert change["resource"] in LEAST
        assert 0 < parse_quantity(change["to"]) < parse_quantity(change["from"])
        [holder] = (h for h in holders(pod["spec"]) if h.get("name") == change["container"])
        requests_of(holder)[change["resource"]] = change["to"]
    assert all(map(is_sound, advice["tolerations"]))
    pod["spec"].setdefault("tolerations", []).extend(advice["tolerations"])
    return pod, advice["uncordon"] and uncordoned(nodes[advice["uncordon"]])


def steps(advice):
    resources = {change["resource"] for change in advice["requests"]}
    return len(resources) + len(advice["tolerations"]) + bool(advice["uncordon"])


async def check(case):
    objects = [parsed for parsed in map(parse_object, case["objects"]) if parsed is not None]
    nodes = {each.name: each.raw for each in objects if isinstance(each, Node)}
    evaluator = Evaluator(load_config(case["config"]))
    evaluator.load(objects)
    explainer = Explainer(evaluator, View(Manifests(objects), live=True), configured=True)

    async def outcome(pod, node):
        async with evaluator.cluster.transaction():
            evaluator.load([Node.from_dict(node)] if node else [])
            return (await evaluator.evaluate(Pod.from_dict(pod))).outcome

    for probe in case["probes"]:
        if probe["expect"]["outcome"] != "unschedulable":
            continue
        pod = probe["pod"]
        explanation = await explainer.explain(Subject(Pod.from_dict(pod)))
        answer = explanation.to_json()
        assert answer["outcome"] == "unschedulable"
        assert answer["nodes"].keys() == nodes.keys()
        for result in answer["nodes"].values():
            assert result["causes"]
            # A cause that starts with the plugin's name is only its reason, repeated.
            plugins = tuple(f"{each['plugin']}:" for each in result["rejections"])
            assert [c for c in result["causes"] if c["summary"].startswith(plugins)] == []
        for advice in answer["advice"]:
            assert await outcome(*followed(advice, pod, nodes)) == "fits", advice
        if 1 not in map(steps, answer["advice"]):
            for change in single_changes(pod, nodes):
                assert await outcome(*change) != "fits", change
        page = explanation_page(explanation, height=23)
        assert len(page.lines) <= 23


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case):
    asyncio.run(check(case))


def test_the_default_plugins_reasons_are_not_taken_for_another_configurations():
    """But for those that a setting can bring about, or that hold for as long as the pod exists."""
    excepted = re.compile("scheduler-enforced|topology spread|terms conflict")
    checked = 0
    for probe in (probe for case in CASES for probe in case["probes"]):
        message = probe["expect"].get("message") or ""
        if message.startswith("0/") and not excepted.search(message):
            condition = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
            stuck = testing.pod("p", status={"conditions": [condition]})
            assert unexplained_refusal(stuck, Evaluation(stuck, "fits"), configured=False) is None
            checked += 1
    assert checked > 100
