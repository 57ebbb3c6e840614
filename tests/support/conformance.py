"""Compares kubesched with recorded decisions; tests/conformance/README.md has the format."""

import asyncio
import gzip
import json
import re
from dataclasses import dataclass

from kubesched.explain.evaluator import Evaluator
from kubesched.objects import Features
from kubesched.scheduler import Observer
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation
from tests.support.conformance_picks import devices, volumes
from tests.support.objects import parse_object


@dataclass(frozen=True)
class Difference:
    probe: str
    field: str
    upstream: object
    ours: object

    def __str__(self):
        return f"{self.probe}: {self.field}\n  upstream:  {self.upstream}\n  kubesched: {self.ours}"


def read_cases(folder):
    cases = []
    for path in sorted(folder.glob("*.jsonl.gz")):
        with gzip.open(path, "rt") as lines:
            cases += map(json.loads, lines)
    return cases


def features_of(case):
    return Features.of(case.get("release", "1.34"), case.get("gates"))


def evaluate_pods(objects, pods, config):
    """Each pod on its own, against the same objects."""

    async def evaluate():
        async with Evaluator(config).running(objects) as evaluator:
            return [await evaluator.evaluate(pod) for pod in pods]

    return asyncio.run(evaluate())


def differences(case):
    """Where `explain`, or the real scheduling cycle, departs from upstream on a case's probes."""
    objects = [parsed for parsed in map(parse_object, case["objects"]) if parsed is not None]
    pods = [parse_object(probe["pod"]) for probe in case["probes"]]
    config = load_config(case["config"], features=features_of(case))
    evaluations = evaluate_pods(objects, pods, config)
    found = []
    for pod, probe, evaluation in zip(pods, case["probes"], evaluations, strict=True):
        unequal = list(_compare(probe["expect"], evaluation.to_json()))
        if not unequal:
            answer = first_cycle(objects, pod, config)
            unequal = [
                (f"cycle: {field}", *both)
                for field, *both in _compare_cycle(probe["expect"], answer)
            ]
        picks = probe["expect"].get("picks", {})
        for each in unequal or _compare_picks(picks, objects, pod, case):
            found.append(Difference(pod.name, *each))
    return found


def first_cycle(objects, pod, config):
    """What the scheduler itself does with the pod, read from the cluster and the queue after its
    first cycle. Other pending pods keep their nominations, but are not tried."""
    answer = {"outcome": "gated"}

    class FirstCycle(Observer):
        def decided(self, queued, decision):
            scheduler.may_decide = lambda: False
            answer["outcome"] = "unschedulable" if decision.status.rejected else "error"
            if placed := scheduler.cluster.placed(pod):
                answer.update(outcome="fits", node=placed.spec.node_name)
            answer["nominated"] = bool(decision.nominated_node)

        def evicted(self, victim, preemptor):
            answer.setdefault("victims", []).append(victim.key)

    with Simulation(config, observers=[FirstCycle()]) as simulation:
        scheduler = simulation.scheduler
        for obj in [*objects, pod]:
            simulation.api.restore(obj)
        simulation.complete(scheduler.catch_up())
        for queued in scheduler.queue:
            if queued.pod.uid != pod.uid:
                scheduler.queue.remove(queued.pod, "NotProbed")
        simulation.loop.create_task(scheduler.run())
        simulation.loop.run_until(0, lambda: False)
        if answer.pop("nominated", False):
            answer.update(outcome="preempts", node=scheduler.cluster.nominated_node(pod))
        if answer["outcome"] != "fits":
            said = simulation.api.find(type(pod), pod.name, pod.namespace).condition("PodScheduled")
            answer["message"] = said.message if said else scheduler.queue.get(pod).message
    return answer | {"victims": sorted(answer.get("victims", ()))}


def _compare_cycle(expect, answer):
    if expect["outcome"] != answer["outcome"]:
        yield "outcome", _summary(expect), _summary(answer)
        return
    yield from _compare_details(expect, answer)
    if expect["outcome"] == "fits" and "node" not in expect:
        totals = expect.get("totals") or dict.fromkeys(expect["feasible"], 0)
        best = [name for name, total in totals.items() if total == max(totals.values())]
        if answer["node"] not in best:
            yield "node", f"one of {best}", answer["node"]


def _compare_details(expect, answer):
    if "message" in expect and _settled(expect["message"]) != _settled(answer["message"]):
        yield "message", expect["message"], answer["message"]
    for field in ("node", "victims"):
        if field in expect and expect[field] != answer.get(field):
            yield field, expect[field], answer.get(field)


def _compare_picks(picks, objects, pod, case):
    config, features = case["config"], features_of(case)
    for field, pick in (("volumes", volumes), ("devices", devices)):
        if field not in picks:
            continue
        if (ours := pick(objects, pod, config, picks["node"], features)) != picks[field]:
            yield field, picks[field], ours


def _compare(expect, answer):
    """Yields (field, upstream's value, ours). It stops where the rest would merely follow."""
    feasible = {name: node for name, node in answer["nodes"].items() if not node["rejections"]}
    if expect["outcome"] != answer["outcome"]:
        yield "outcome", _summary(expect), _summary(answer)
        return
    if "feasible" in expect and expect["feasible"] != sorted(feasible):
        yield "feasible", expect["feasible"], sorted(feasible)
        return
    yield from _compare_details(expect, answer)
    if "totals" in expect:
        yield from _compare_scores(expect, feasible, answer["node"])


def _settled(message):
    """Drops the details of a Filter error: they depend on which node was tried first."""
    return re.sub(r'(?s)\[?(running "\w+" filter plugin: ).*', r"\1", message or "")


def _compare_scores(expect, feasible, chosen):
    upstream = _by_plugin(expect["scores"])
    ours = _by_plugin({name: node["scores"] for name, node in feasible.items()})
    totals = {name: node["total"] for name, node in feasible.items()}
    best = [name for name, total in expect["totals"].items() if total == max(totals.values())]
    if upstream != ours:
        for plugin in sorted(upstream.keys() | ours.keys()):
            if upstream.get(plugin) != ours.get(plugin):
                yield f"scores of {plugin}", *_unequal(upstream.get(plugin), ours.get(plugin))
    elif expect["totals"] != totals:
        yield "totals", *_unequal(expect["totals"], totals)
    elif chosen not in best:
        yield "node", f"one of {best}", chosen


def _by_plugin(scores):
    plugins = {}
    for node, by_plugin in scores.items():
        for plugin, score in by_plugin.items():
            plugins.setdefault(plugin, {})[node] = score
    return plugins


def _unequal(left, right):
    """Cuts two score tables down to the nodes on which they differ."""
    if left is None or right is None:
        return left or "skipped", right or "skipped"
    names = [name for name in sorted(left | right) if left.get(name) != right.get(name)]
    return {name: left.get(name) for name in names}, {name: right.get(name) for name in names}


def _summary(answer):
    return " ".join(filter(None, (answer["outcome"], answer.get("node"), answer.get("message"))))
