"""A cluster for tests: the real core, on virtual time."""

import weakref
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Self

from kubesched.explain.evaluator import evaluate
from kubesched.explain.results import Detail
from kubesched.framework import schema
from kubesched.framework.api import Event, O
from kubesched.framework.plugin import Plugin
from kubesched.manifests import Manifests
from kubesched.manifests.kinds import Json
from kubesched.objects import Namespace, Object, Pod, builtin_classes
from kubesched.scheduler.config import implied_document, load_config
from kubesched.scheduler.release import Gates, ReleaseOptions
from kubesched.simulate.simulation import Simulation
from kubesched.testing.builders import defaulted


class Cluster:
    """Nothing is scheduled until `run` or `run_for`. Pods are named "name" or "namespace/name"."""

    def __init__(
        self,
        *objects: Object | Json,
        plugins: Sequence[type[Plugin]] = (),
        args: dict[str, Json] | None = None,
        config: Json | None = None,
        seed: int = 0,
        emulated_version: str | None = None,
        feature_gates: Gates | None = None,
    ) -> None:
        """`args` are by plugin name, as in `pluginConfig`. `config` is a whole configuration;
        with it, as on the command line, `plugins` are made available but not enabled."""
        if config is not None and args:
            raise TypeError("with config, put the arguments in its pluginConfig")
        for plugin in plugins:
            if not (isinstance(plugin, type) and issubclass(plugin, Plugin)):
                raise TypeError(f"give subclasses of kubesched.Plugin as plugins, not {plugin!r}")
        if config is None:
            config = implied_document(plugins)
            given = [{"name": name, "args": each} for name, each in (args or {}).items()]
            config["profiles"][0]["pluginConfig"] = given
        features = ReleaseOptions.read(emulated_version, feature_gates).features()
        document = {"apiVersion": schema.API_VERSION, "kind": schema.KIND} | config
        source = "the plugins' configuration"
        loaded = load_config(document, plugins, source=source, features=features)
        self._start(Simulation(loaded, seed=seed, timing=True))
        self.add(*objects)

    def _start(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._close = weakref.finalize(self, self._simulation.close)
        self._api = self._simulation.api
        self._simulation.load(Manifests([]))
        self.events: list[Event] = []
        """Every Kubernetes event that has been recorded."""
        self._api.event_listeners.append(self.events.append)

    def add(self, *objects: Object | Json) -> None:
        """Create each object, or replace the one that has its name."""
        for obj in map(self._typed, objects):
            if obj.namespace and self._api.find(Namespace, obj.namespace) is None:
                labels = {"kubernetes.io/metadata.name": obj.namespace}
                meta = {"name": obj.namespace, "labels": labels}
                self._api.add(Namespace.from_dict({"metadata": meta}))
            if (old := self._api.find(type(obj), obj.name, obj.namespace)) is None:
                self._api.add(obj)
            else:
                self._api.change(obj, {"metadata": {"uid": old.uid}})

    def get(self, kind: type[O], name: str) -> O:
        namespace, _, name = name.rpartition("/")
        found = self._api.find(kind, name, namespace or "default")
        if found is None:
            raise KeyError(f"there is no {kind.KIND.name} {name}")
        return found

    def all(self, kind: type[O]) -> list[O]:
        return list(self._api.objects(kind))

    def patch(self, kind: type[Object], name: str, patch: Json) -> None:
        """As `kubectl patch --type=merge`."""
        self._api.change(self.get(kind, name), patch)

    def delete(self, kind: type[Object], name: str) -> None:
        """At once, with no grace period."""
        self._api.remove(self.get(kind, name))

    def run(self) -> Self:
        """Until nothing more happens without time passing."""
        return self.run_for(seconds=0)

    def run_for(self, seconds: float) -> Self:
        self._simulation.run(self.now + seconds)
        return self

    @property
    def now(self) -> float:
        return self._simulation.clock.now()

    def node_of(self, pod: str) -> str | None:
        return self.get(Pod, pod).spec.node_name or None

    def pods_on(self, node: str) -> list[str]:
        return _names(each for each in self.all(Pod) if each.spec.node_name == node)

    def pending(self) -> list[str]:
        return _names(each for each in self.all(Pod) if not each.spec.node_name)

    def message(self, pod: str) -> str | None:
        """Why the pod is pending: its condition's message, or that of the plugin that gates it."""
        queued = self._simulation.scheduler.queue.get(self.get(Pod, pod))
        return None if queued is None else queued.message

    def attempts(self, pod: str) -> int:
        return self._simulation.outcomes.by_uid[self.get(Pod, pod).uid].attempts

    def explain(self, pod: Pod | Json | str) -> Json:
        """A pod of the cluster, or a new one, as an entry of `kubesched explain -o json`.

        It runs what is due first, and then changes nothing.
        """
        scheduler = self.run()._simulation.scheduler
        asked = self.get(Pod, pod) if isinstance(pod, str) else self._typed(pod)
        if not isinstance(asked, Pod):
            raise TypeError(f"explain takes a pod or its name, not {asked!r}")
        if (framework := scheduler.framework_for(asked)) is None:
            raise KeyError(f"no profile is named {asked.spec.scheduler_name}")
        work = partial(evaluate, framework, asked, Detail.CAUSES)
        return self._simulation.between_cycles(work).to_json()

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples with this name that have these labels."""
        return sum(
            sample.value
            for family in self._simulation.scheduler.metrics.collect()
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _typed(self, obj: Object | Json) -> Object:
        if isinstance(obj, dict):
            kinds = {(k.KIND.api_version, k.KIND.name): k for k in self._simulation.scheduler.kinds}
            version, kind = obj.get("apiVersion", ""), obj.get("kind", "")
            if (cls := (kinds | builtin_classes()).get((version, kind))) is None:
                raise ValueError(f"no plugin reads {version or None} {kind or None} objects")
            obj = defaulted(cls, obj)
        elif not isinstance(obj, Object):
            raise TypeError(f"give objects one by one, as in Cluster(*objects), not {obj!r:.60}")
        if obj.KIND.namespaced and not obj.namespace:
            return obj.patched({"metadata": {"namespace": "default"}})
        return obj


def _names(pods: Iterable[Pod]) -> list[str]:
    return sorted(each.key.removeprefix("default/") for each in pods)
