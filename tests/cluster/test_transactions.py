"""An undone transaction leaves no trace, a kept one is its changes, and neither costs more in a
larger cluster. The clusters are those of the wake-up tests, on the real core and virtual time."""

import asyncio
import sys
import tracemalloc
from collections import Counter
from random import Random

import pytest

from kubesched import Node, Pod, PodDisruptionBudget, Selector
from kubesched.cluster import ClusterState
from kubesched.devices import ResourceClaim
from kubesched.plugins.coscheduling import LABEL, Coscheduling, Gangs, PodGroup
from kubesched.plugins.dynamicresources.ledger import DeviceLedger
from kubesched.plugins.volumes.binding import Reservations
from kubesched.plugins.volumes.matching import Choice
from kubesched.scheduler.config import implied_document, load_config
from kubesched.scheduler.decide import decide, place, run_post_filter
from kubesched.storage import PersistentVolume, PersistentVolumeClaim
from kubesched.testing import node, pod
from tests.support.topology import HOST
from tests.wakeups import themes, world
from tests.wakeups.makers import CLASSES, MAKERS, make

IMAGE = "big:1"


class Budgets(themes.Preemption):
    changes = themes.Preemption.changes | {"set_budget": 4, "set_images": 4}

    def scenery(self):
        return self.set_budget()

    def set_budget(self):
        options = {"app": self.pick("a", "b"), "allowed": self.pick(0, 1)}
        yield self.pick(*[["add", "PodDisruptionBudget", "b", options]] * 3, self.delete(PDB))

    def set_images(self):
        image = {"names": [IMAGE], "sizeBytes": self.pick(3, 9) * 10**8}
        yield self.patch("Node", {"status": {"images": self.pick([image], None)}})


class Volumes(themes.Binding):
    """Many volumes of one size, so that there are ties."""

    changes = themes.Binding.changes | {"add_volume": 6, "add_claim": 4}

    def scenery(self):
        yield from super().scenery()
        yield ["add", "StorageClass", "local", {}]
        for _ in range(4):
            yield from self.add_volume()


class Devices(themes.Devices):
    changes = themes.Devices.changes | {"add_pod": 10, "add_claim": 8}

    def scenery(self):
        yield from super().scenery()
        yield ["add", "ResourceSlice", "all", {"allNodes": True, "gpus": 6, "model": "new"}]


class GangsOfPods(themes.Room):
    changes = themes.Room.changes | {"add_pod": 6, "delete_pod": 5, "set_group": 2, "label_node": 2}

    def scenery(self):
        for name in "gh":
            yield ["add", "PodGroup", name, {"size": self.pick(2, 3)}]

    def pod(self):
        """Only Filter can tell that members want a node each, so rounds start and then fail."""
        return {"labels": {LABEL: self.pick(*"gh")}} | self.some(0.7, apart=[["a", HOST, {}]])

    def set_group(self):
        add = ["add", "PodGroup", self.pick(*"gh"), {"size": self.pick(1, 2, 4)}]
        yield self.pick(add, add, self.delete("PodGroup"))


class GangsMakingRoom(GangsOfPods):
    """The members of g are nominated, and their victim never leaves. h has failed."""

    def opening(self):
        yield ["add", "PodGroup", "g", {"size": 2}]
        yield ["add", "PodGroup", "h", {"size": 3}]
        for name in themes.NODES[:2]:
            yield ["add", "Node", name, {"cpu": 1}]
        victim = {"on": "n1", "app": "c", "cpu": 1, "priority": -1, "grace": themes.FOR_EVER}
        yield ["add", "Pod", "victim", victim]
        for n in range(3):
            yield ["add", "Pod", f"h{n}", {"labels": {LABEL: "h"}, "apart": [["a", HOST, {}]]}]
        for n in range(2):
            yield ["add", "Pod", f"g{n}", {"labels": {LABEL: "g"}, "app": "b", "cpu": 1}]
        yield ["settle"]


class VolumesBeingBound(Volumes):
    """The watch is so late that what Reserve assumed stays assumed."""

    changes = Volumes.changes | {"remove": 10}

    def opening(self):
        yield from self.scenery()
        yield ["add", "Node", "n0", {"zone": "z1"}]
        yield ["add", "PersistentVolume", "anywhere", {}]
        yield ["add", "PersistentVolumeClaim", "c0", {}]
        yield ["settle"]
        yield ["lag", "PersistentVolume", 30]
        for name in "first", "second":
            yield ["add", "Pod", name, {"volumes": ["c0"]}]


PDB = PodDisruptionBudget.KIND.name
THEMES = [*themes.THEMES, Budgets, GangsOfPods, Volumes]
THEMES += [Devices, GangsMakingRoom, VolumesBeingBound] * 3


def pod_group(name, size):
    meta = {"name": name, "namespace": "default"}
    return PodGroup.from_dict({"metadata": meta, "spec": {"minMember": size}})


def budget(name, app, allowed):
    return {
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": allowed},
    }


@pytest.fixture(autouse=True)
def _with_gangs_and_budgets(monkeypatch, caplog):
    monkeypatch.setitem(CLASSES, "PodGroup", PodGroup)
    monkeypatch.setitem(MAKERS, "PodGroup", pod_group)
    monkeypatch.setitem(MAKERS, PDB, budget)
    monkeypatch.setattr(world, "configuration", lambda setup, injector: CONFIG)
    yield
    # A listener or an undo step that raises is only logged.
    assert not [each.exc_info for each in caplog.get_records("call") if each.exc_info]


def _config():
    plugins = [world.InjectorWithKey, Coscheduling]
    document = implied_document(plugins)
    backoff = {"name": "Coscheduling", "args": {"podGroupBackoffSeconds": 2}}
    document["profiles"][0]["pluginConfig"] = [backoff]
    return load_config(document, plugins)


CONFIG = _config()


class Run(world.World):
    """A seeded history, in which slow binds and a late watch leave work under way."""

    def __init__(self, seed, theme_class=None):
        self.theme_class = theme_class or THEMES[seed % len(THEMES)]
        self.theme = self.theme_class(Random(seed))
        super().__init__(self.theme.setup())
        self.theme.api, self.cluster = self.api, self.scheduler.cluster
        self.writes = []
        for kind in self.scheduler.kinds:
            self.api.subscribe(kind, lambda old, new: self._written(new and new.to_json()))
        self.api.event_listeners.append(lambda event: self._written(event.note))
        self._take(self.theme.opening())

    def advance(self):
        theme = self.theme
        if theme.chance(0.1):
            self.lag(theme.pick("PersistentVolumeClaim", "ResourceClaim", "Pod"), 2)
        if theme.chance(0.6):
            self.inject("pre_bind", theme.pick("pass", "pass", "error"), 4)
        self._take(theme.change())
        self.wait(theme.pick(0, 0.4, 1.5))

    def _take(self, steps):
        for step in steps:
            self.take(["wait", 1] if step == ["settle"] else step)

    def _written(self, what):
        self.writes.append((self.clock.now(), what))


class Changes:
    """Draws changes to a run's state. Each is data, so that another run can make it too."""

    def __init__(self, run, seed):
        self._run, self._cluster, self.random = run, run.cluster, Random(f"trial {seed}")
        self._theme = run.theme_class(self.random)
        self._theme.setup()
        self._theme.api, self._theme._pods = self, 1000
        self._version = 10**16

    def objects(self, kind):
        return self._cluster.objects(kind)

    def find(self, kind, name, namespace=""):
        return self._cluster.objects(kind).get(name, namespace)

    def draw(self):
        if self.random.random() < 0.5:
            for step in self._theme.change():
                yield from self._as_reports(*step)
            return
        pending = [each for each in self.objects(Pod) if not each.spec.node_name]
        if pending and self._cluster.nodes:
            chosen, where = self._theme.pick(*pending), self._theme.pick(*self._cluster.nodes.names)
            if self._cluster.placed(chosen):
                yield forget, chosen
            else:
                yield (
                    self._theme.pick(schedule, schedule, schedule, assume, nominate),
                    chosen,
                    where,
                )
        kind = self._theme.pick(PersistentVolume, PersistentVolumeClaim, ResourceClaim)
        if stored := list(self.objects(kind)):
            yield self._theme.pick(assume_object, restore_object), self._theme.pick(*stored)

    def _as_reports(self, verb, *arguments):
        self._version += 1
        stamps = {"resourceVersion": str(self._version)}
        if verb == "add":
            new = make(*arguments)
            old = self.find(type(new), new.name, new.namespace)
            uid = old.uid if isinstance(old, Node) else new.uid or f"u{self._version}"
            new = new.patched({"metadata": stamps | {"uid": uid}})
            yield apply, new, False
            if isinstance(new, Pod) and not new.spec.node_name and self._theme.chance(0.7):
                yield schedule, new, self._theme.pick(*themes.NODES)
        elif verb in ("patch", "delete"):
            kind, key, *patch = arguments
            namespace, _, name = key.rpartition("/")
            old = self.find(CLASSES[kind], name, namespace)
            if old and patch:
                yield apply, old.patched(*patch).patched({"metadata": stamps}), False
            elif old and kind != "Node":
                yield apply, old, True


async def apply(run, reported, deleted):
    run.cluster.apply(reported, deleted=deleted)


async def assume(run, chosen, where):
    run.cluster.assume(chosen, where)


async def forget(run, chosen):
    run.cluster.forget(chosen)


async def nominate(run, chosen, where):
    run.cluster.nominate(chosen, where)


async def assume_object(run, stored):
    run.cluster.objects(type(stored)).assume(stored.patched({"metadata": {"labels": {"a": "b"}}}))


async def restore_object(run, stored):
    run.cluster.objects(type(stored)).restore(stored)


async def schedule(run, chosen, where):
    """As far as Reserve. On the first node, the attempt fails after that."""
    framework = run.framework
    decision = await decide(framework, chosen)
    if decision.node:
        arguments = decision.state, run.cluster.assume(chosen, decision.node), decision.node
        await framework.reserve(*arguments)
        before = ledgers(run.cluster)
        async with run.cluster.transaction():
            await framework.unreserve(*arguments)
        assert ledgers(run.cluster) == before
        if where == run.cluster.nodes.names[0]:
            await framework.unreserve(*arguments)
            run.cluster.forget(chosen)


async def change_at_random(run, changes, depth=0):
    """Returns the changes that nested transactions have not undone."""
    made = []
    for _ in range(changes.random.randint(1, 6)):
        if depth < 2 and changes.random.random() < 0.25:
            async with run.cluster.transaction() as nested:
                inside = await change_at_random(run, changes, depth + 1)
                if changes.random.random() < 0.5:
                    nested.keep()
                    made += inside
        else:
            for function, *arguments in changes.draw():
                await function(run, *arguments)
                made.append((function, *arguments))
        if changes.random.random() < 0.2:
            # Lazy indexes catch up with what is about to be undone.
            await decisions(run)
    return made


def tables(cluster):
    nodes = cluster.nodes
    placed = nodes.placed_pods()
    return {
        "order": [each.key for kind in cluster.kinds for each in cluster.objects(kind)],
        "objects": {
            (each.to_json(), store.observed(each.name, each.namespace).to_json())
            for store in map(cluster.objects, cluster.kinds)
            for each in store
        },
        "nodes": [
            (each.name, [p.uid for p in each.pods], [p.uid for p in cluster.nominees(each.name)])
            for each in nodes
        ],
        "free": [nodes.free(resource).tolist() for resource in ("cpu", "pods")],
        "counts": nodes.count(cluster.select(Selector.from_labels({"app": "a"}))).tolist(),
        "ids": [nodes.pod(each).uid for each in placed.ids],
        "sizes": cluster.sizes() | {"cache_entries": None},
    }


def ledgers(cluster):
    gangs, ledger = cluster.shared(Gangs), cluster.shared(DeviceLedger)

    def plain(gang):
        parts = gang.placed, gang.waiting
        members = [{uid: each.raw for uid, each in part.items()} for part in parts]
        return members, dict(gang.topologies), gang.queued_at

    in_use = {key: gang for key, gang in gangs._gangs.items() if gang.placed or gang.waiting}
    return {
        "gangs": {key: plain(gang) for key, gang in in_use.items()},
        "volumes": {key: set(uids) for key, uids in cluster.shared(Reservations)._holders.items()},
        "held devices": dict(ledger._held),
        "devices": (dict(ledger.usage), set(ledger.withdrawals)),
    }


async def decisions(run):
    """What would become of each waiting pod, and of some new ones, and what each would take."""
    cluster, framework, found = run.cluster, run.framework, {}
    waiting = [each for each in cluster.objects(Pod) if not cluster.placed(each)]
    for probe in [*waiting[-3:], *PROBES]:
        async with cluster.transaction():
            for each in *PROBES_CLAIMS, probe:
                cluster.apply(each)
            queue = framework.requeueing
            keys = queue.gate(probe), queue.sort_key(probe, 9.0), queue.sharing_key(probe, ())
            decision = await place(framework, probe)
            if decision.fits_nowhere:
                await run_post_filter(decision)
            scores = decision.scores.by_plugin if decision.scores else {}
            found[probe.key] = (
                keys,
                (decision.status.message, decision.node, decision.nominated_node),
                [each.uid for each in decision.victims],
                {name: each.tolist() for name, each in scores.items()},
                [each.name for each in cluster.objects(PersistentVolume) if each.free],
                set(cluster.shared(DeviceLedger).usage),
            )
    return found


PROBES = [
    each.patched({"metadata": {"uid": each.name}})
    for each in (
        pod("pulls", labels={"app": "a"}, spec={"containers": [{"name": "c", "image": IMAGE}]}),
        pod("preempts", cpu=3, priority=9),
        make("Pod", "stores", {"volumes": ["probe"]}),
        make("Pod", "computes", {"claims": ["probe"]}),
    )
]
PROBES_CLAIMS = [make(kind, "probe", {}) for kind in ("PersistentVolumeClaim", "ResourceClaim")]


async def answers(run):
    state = tables(run.cluster) | ledgers(run.cluster)
    return state | await decisions(run)


SEEDS = range(2 * len(THEMES))


@pytest.mark.parametrize("seed", SEEDS)
def test_an_undone_transaction_changes_no_answer_and_no_later_write(seed):
    async def try_and_undo():
        before = await answers(run)
        async with run.cluster.transaction():
            await change_at_random(run, changes)
            await asyncio.sleep(0)
        assert await answers(run) == before

    with Run(seed) as run, Run(seed) as undisturbed:
        changes = Changes(run, seed)
        for _ in range(6):
            run.advance()
            undisturbed.advance()
            run.between_cycles(try_and_undo)
            # Waking the scheduler sets its timer anew, after the others of the same instant.
            undisturbed.between_cycles(lambda: asyncio.sleep(0))
        run.wait(70)
        undisturbed.wait(70)
        assert run.writes == undisturbed.writes


@pytest.mark.parametrize("seed", SEEDS)
def test_kept_changes_equal_the_same_changes_with_no_transaction(seed):
    async def in_a_transaction():
        async with run.cluster.transaction() as trial:
            made = await change_at_random(run, Changes(run, seed))
            trial.keep()
        return made, await answers(run)

    async def directly():
        for function, *arguments in made:
            await function(twin, *arguments)
        return await answers(twin)

    with Run(seed) as run, Run(seed) as twin:
        for _ in range(4):
            run.advance()
            twin.advance()
        made, expected = run.between_cycles(in_a_transaction)
        # An object that is deleted and made again in a transaction keeps its place in its store.
        assert twin.between_cycles(directly) | {"order": None} == expected | {"order": None}


@pytest.mark.parametrize("assumes", [False, True])
def test_an_undo_step_may_register_its_own_reverse(assumes):
    def add(ledger, amount):
        calls.append(ledger)
        assert len(calls) < 50
        if assumes and ledger == "own":
            nodes.assume(cordoned) if amount > 0 else nodes.restore(cordoned)
        totals[ledger] += amount
        cluster.on_undo(lambda: add(ledger, -amount))

    async def try_and_undo():
        async with cluster.transaction():
            async with cluster.transaction() as inner:
                add("own", 1)
                inner.keep()
            assert totals == Counter(own=1, cordons=assumes)

    cluster, totals, calls = ClusterState(), Counter(), []
    nodes, cordoned = cluster.objects(Node), node("a", spec={"unschedulable": True})
    nodes.subscribe(lambda old, new: old and add("cordons", 1 if new.spec.unschedulable else -1))
    cluster.apply(node("a"))
    for turn in (1, 2):
        asyncio.run(try_and_undo())
        assert (totals, calls.count("own")) == (Counter(), 2 * turn)
        assert not nodes.get("a").spec.unschedulable


class Racks(themes.Theme):
    """Each node has a volume, a device and a pod. `user` needs a volume and a device."""

    size = 2

    def opening(self):
        yield ["add", "StorageClass", "local", {}]
        yield ["add", "DeviceClass", "gpu", {}]
        yield ["add", "PodGroup", "g", {"size": 1}]
        for n in range(self.size):
            on = f"n{n}"
            yield ["add", "Node", on, {}]
            yield ["add", "PersistentVolume", f"v{n}", {"on": on}]
            yield ["add", "ResourceSlice", f"s{n}", {"node": on}]
            yield ["add", "PersistentVolumeClaim", f"c{n}", {}]
            yield ["add", "ResourceClaim", f"c{n}", {}]
            yield ["add", "Pod", f"p{n}", {"on": on, "apart": [["b", HOST, {}]]}]
        yield ["settle"]


def user(name, claim):
    return "Pod", name, {"volumes": [claim], "claims": [claim], "labels": {LABEL: "g"}}


@pytest.mark.parametrize("start", [0.5, 1.5, 2.5, 3.5])
def test_a_bind_under_way_never_sees_a_trial_that_waits(start):
    def history(with_trial):
        async def slow_update(changed, **options):
            await asyncio.sleep(1)
            assert run.cluster.objects(type(changed)).get(changed.name, changed.namespace)
            written = await update(changed, **options)
            writes.append(written.to_json())
            return written

        async def trial():
            assert run.scheduler.sizes()["binding_cycles"] == 1
            async with run.cluster.transaction():
                other = make(*user("other", "c1")).patched({"metadata": {"uid": "other"}})
                run.cluster.apply(other)
                assert (await place(run.framework, other)).node
                for kind in (PersistentVolume, PersistentVolumeClaim, ResourceClaim, Pod):
                    for each in list(run.cluster.objects(kind)):
                        run.cluster.apply(each, deleted=True)
                await asyncio.sleep(5)

        with Run(0, Racks) as run:
            update, run.api.update, writes = run.api.update, slow_update, []
            run.lag("PersistentVolumeClaim", 1)
            run.add(*user("first", "c0"))
            run.wait(start)
            if with_trial:
                run.between_cycles(trial)
            run.wait(20)
            run.add(*user("second", "c1"))
            run.wait(20)
            return writes, [(each.node, each.attempts) for each in run.pod_outcomes()]

    writes, outcomes = history(with_trial=False)
    assert (len(writes), sorted(outcomes)) == (6, [("n0", 1), ("n1", 1)])
    assert history(with_trial=True) == (writes, outcomes)


def cost_of_a_transaction(size):
    """Lines of Python run, and the peak of memory, which shows a copy that C makes."""

    async def transaction():
        cluster = run.cluster
        async with cluster.transaction():
            cluster.apply(new)
            cluster.nominate(new, "n1")
            cluster.assume(new, "n0")
            volume = cluster.objects(PersistentVolume).get("v0")
            choice = Choice(cluster.objects(PersistentVolumeClaim).get("c0", "default"), volume)
            cluster.shared(Reservations).reserve(new, "n0", [choice])
            cluster.forget(new)
            cluster.apply(cordoned)
            for kind, name in (Pod, "p1"), (PersistentVolume, "v1"), (ResourceClaim, "c1"):
                cluster.apply(
                    cluster.objects(kind).get(name, "default" * kind.KIND.namespaced), deleted=True
                )

    def trace(frame, event, argument):
        events[event] += 1
        return trace

    async def measure():
        await decisions(run)
        await transaction()
        tracer = sys.gettrace()
        sys.settrace(trace)
        try:
            await transaction()
        finally:
            sys.settrace(tracer)
        tracemalloc.start()
        try:
            await transaction()
            return events["line"], tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with Run(0, type("Sized", (Racks,), {"size": size})) as run:
        events = Counter()
        new = make(*user("new", "c0")).patched({"metadata": {"uid": "new"}})
        cordoned = run.cluster.node("n1").node.patched({"spec": {"unschedulable": True}})
        return run.between_cycles(measure)


def test_a_transaction_costs_the_same_in_a_large_cluster():
    (few_lines, few_bytes), (lines, size) = map(cost_of_a_transaction, (4, 400))
    assert lines == few_lines > 0
    assert size < few_bytes + 400 * 8
