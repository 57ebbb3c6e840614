"""Failures that are copied from a twin, or only counted, against those that are played."""

import random

import pytest

from kubesched import Node, Plugin, Pod, Status
from kubesched.framework.schema import API_VERSION, KIND
from kubesched.manifests import Manifests
from kubesched.queue import QueuedPod
from kubesched.scheduler import Observer, cycle
from kubesched.scheduler.config import implied_document, load_config
from kubesched.simulate.simulation import Simulation
from kubesched.testing import node, pod


@pytest.fixture
def searches(monkeypatch):
    """The pods for which a scheduling cycle has searched the nodes."""
    searched, decide = [], cycle.decide

    def recording(framework, pod, *arguments, **options):
        searched.append(pod.name)
        return decide(framework, pod, *arguments, **options)

    monkeypatch.setattr(cycle, "decide", recording)
    return searched


def started(*objects, config=None, **options):
    simulation = Simulation(config or load_config(), **options)
    simulation.load(Manifests([]))
    for each in objects:
        simulation.api.add(each)
    return simulation


def sized(name, cpu, labels=None, **spec):
    containers = [{"name": "c", "image": "c", "resources": {"requests": {"cpu": cpu}}}]
    made = pod(name, labels=labels or {}, spec={"containers": containers, **spec})
    return made.patched({"metadata": {"namespace": "default"}})


def room(name, cpu, zone="a"):
    allocatable = {"cpu": cpu, "pods": "110"}
    return node(name, labels={"zone": zone}).patched({"status": {"allocatable": allocatable}})


def random_change(chance, api, step):
    apart = {"labelSelector": {"matchLabels": {"app": "a"}}, "topologyKey": "zone"}
    rules = [
        {},
        {"priority": 10},
        {"priority": 10, "preemptionPolicy": "Never"},
        {"nodeSelector": {"zone": "b"}},
        {"schedulingGates": [{"name": "wait"}]},
        {
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
            }
        },
    ]
    nodes, pods = list(api.objects(Node)), list(api.objects(Pod))
    match chance.choice(["pods", "pods", "node", "label", "grow", "delete"]):
        case "node":
            api.add(room(f"n{step}", "2", chance.choice("ab")))
        case "label":
            api.change(
                chance.choice(nodes), {"metadata": {"labels": {"zone": chance.choice("ab")}}}
            )
        case "grow":
            api.change(chance.choice(nodes), {"status": {"allocatable": {"cpu": "4"}}})
        case "delete" if pods:
            api.terminate(chance.choice(pods))
        case _:
            cpu, rule, app = chance.choice("123"), chance.choice(rules), chance.choice("ab")
            for index in range(4):
                api.add(sized(f"p{step}-{index}", cpu, {"app": app}, **rule))


def play(seed, **options):
    chance, states = random.Random(seed), []
    stuck = [sized(f"stuck-{index}", "4") for index in range(3)]
    with started(room("n", "2"), *stuck, **options) as simulation:
        for step in range(7):
            # A timer may end the quiet before the run does.
            delay = chance.choice([0, 0, 1100])
            simulation.api.later(delay, lambda at=step: random_change(chance, simulation.api, at))
            simulation.run(simulation.clock.now() + delay + chance.choice([0, 7, 400, 1700]))
            states += [(each.to_json(), each.bound_at) for each in simulation.pod_outcomes()]
            states += [
                (each.place, each.timestamp, each.backoff_ends, each.rejections, each.rejected)
                for each in simulation.scheduler.queue
            ]
        simulation.run()
        return states, simulation.clock.now()


@pytest.mark.parametrize("seed", range(7))
def test_results_are_those_of_playing_every_attempt(seed, searches):
    short = play(seed)
    fewer = len(searches)
    # Metrics need every attempt played.
    assert short == play(seed, timing=True)
    assert fewer < len(searches) - fewer


@pytest.mark.parametrize("seed", range(7))
def test_a_kept_sharing_key_is_the_one_that_the_plugins_would_give(seed, monkeypatch):
    kept, agreed = QueuedPod.sharing_key, []

    def compared(queued):
        agreed.append(kept(queued) == queued.framework.requeueing.sharing_key(queued.pod, ()))
        return kept(queued)

    monkeypatch.setattr(QueuedPod, "sharing_key", compared)
    play(seed)
    assert set(agreed) == {True}


def test_a_change_to_a_waiting_pod_changes_its_kept_sharing_key():
    with started(room("n", "1"), sized("p", "2")) as simulation:
        simulation.run(1)
        [queued] = simulation.scheduler.queue
        before = queued.sharing_key()
        simulation.api.change(queued.pod, {"spec": {"tolerations": [{"operator": "Exists"}]}})
        simulation.run(2)
        assert queued.sharing_key() != before


def test_twins_that_fit_nowhere_cost_two_searches(searches):
    with started(room("n", "1"), *(sized(f"p{i}", "2") for i in range(30))) as simulation:
        simulation.run()
        assert [each.attempts for each in simulation.pod_outcomes()] == [2] * 30
    assert len(searches) == 2


def test_an_idle_week_is_counted_and_not_played():
    class Counting(Observer):
        needs_every_attempt, played = False, 0

        def decided(self, queued, decision):
            self.played += 1

    counting = Counting()
    with started(room("n", "1"), sized("p", "2"), observers=[counting]) as simulation:
        simulation.run(7 * 24 * 3600)
        [outcome] = simulation.pod_outcomes()
    assert outcome.attempts == 1 + 7 * 24 * 3600 // 330
    assert counting.played < 6


def test_the_flush_still_finds_a_plugin_that_reads_the_clock():
    class OpensLater(Plugin):
        def sharing_key(self, pod):
            return None

        def filter_node(self, state, pod, node):
            return Status.unresolvable("closed") if self.handle.clock.now() < 3000 else None

    document = {"apiVersion": API_VERSION, "kind": KIND} | implied_document([OpensLater])
    config = load_config(document, [OpensLater], source="the test")
    with started(room("n", "1"), sized("p", "1"), config=config) as simulation:
        simulation.run(10_000)
        assert [each.bound_at for each in simulation.pod_outcomes()] == [3300]
