"""Carries out a scenario's events on a simulation."""

from collections import Counter
from collections.abc import Iterable

from kubesched.framework import log
from kubesched.manifests import Parser, limits
from kubesched.manifests.kinds import WORKLOAD_KINDS, as_workload, builtin_kind
from kubesched.manifests.overlay import immutable_change, refusal_of_change
from kubesched.manifests.strategic_merge import strategic_merge
from kubesched.manifests.typos import find_typos
from kubesched.objects import InputError, Namespace, Node, Object, Pod
from kubesched.objects.patch import merge_patch, without_nulls
from kubesched.simulate.controllers.context import check_pods_made
from kubesched.simulate.drain import cordoned, pick_nodes
from kubesched.simulate.readiness import is_ready
from kubesched.simulate.scenario import MAX_SECONDS, Reference, ScenarioEvent
from kubesched.simulate.simulation import Simulation


class ScenarioRunner:
    def __init__(self, simulation: Simulation) -> None:
        self._api, self._drain = simulation.api, simulation.drain
        self._controllers = simulation.controllers
        self._parser = Parser(kinds=simulation.scheduler.kinds)
        self._known = {Reference.to(obj) for obj in simulation.controllers.manifests.objects}
        self._run_times: dict[str, float] = {}
        """By the UID of a pod or a Job."""

    def check_size(self, events: Iterable[ScenarioEvent]) -> None:
        """Refuse at once the arrivals that would pass the limit on pods only after minutes."""
        nodes = len(self._api.objects(Node))
        pods = size = 0
        sizes: dict[Object, int] = {}
        counted: Counter[tuple[Reference, int | None]] = Counter()
        for _, place, _, obj, _, run_for, copy in events:
            if isinstance(obj, Object):
                if obj not in sizes:
                    sizes[obj] = _pods_asked_for(obj, run_for, nodes, place)
                # What is applied again adds only its growth for certain.
                key = Reference.to(obj), copy
                more = max(0, sizes[obj] - (counted[key] if obj.name else 0))
                counted[key] += more
                pods, size = pods + more, size + more * len(obj.to_json())
                check_pods_made(pods, size, f"{place}.apply")

    def run(self, event: ScenarioEvent) -> None:
        """Raises `InputError` for an event that cannot be carried out."""
        subject = event.subject
        if isinstance(subject, Object):
            self._apply(subject, event)
        elif isinstance(subject, str):
            take_away = self._drain.start if event.action == "drain" else self._controllers.fail
            take_away(pick_nodes(self._api.objects(Node), subject, event.place))
        elif (obj := self._api.find(*subject)) is None:
            # It may have gone, as a preempted pod has.
            if subject not in self._known:
                raise InputError(
                    f"{event.place}: there is no {subject} at {event.at:g}s. "
                    "Check its name and namespace, and that it arrives earlier."
                )
        elif event.action == "patch":
            self._patch(obj, event.patch, event.place)
        elif isinstance(obj, Pod):
            self._api.terminate(obj)
        else:
            if isinstance(obj, Namespace):
                self._controllers.empty(obj.name)
            self._api.remove(obj)
        self._controllers.settle()

    def _apply(self, obj: Object, event: ScenarioEvent) -> None:
        if event.copy is not None and obj.name:
            obj = obj.patched({"metadata": {"name": f"{obj.name}-{event.copy}", "uid": None}})
        if obj.namespace and self._api.find(Namespace, obj.namespace) is None:
            self._controllers.apply(Namespace.from_dict({"metadata": {"name": obj.namespace}}))
        self._known.add(Reference.to(obj))
        stored = self._controllers.apply(obj)
        if stored is not None and event.run_for is not None:
            self._run_times[stored.uid] = event.run_for
            self._api.subscribe(Pod, self._pod_changed)
            if isinstance(stored, Pod):
                self._pod_changed(None, stored)

    def _patch(self, obj: Object, patch: dict[str, object], place: str) -> None:
        try:
            raw = (strategic_merge if builtin_kind(obj) else merge_patch)(obj.raw, patch)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from error
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{place}: conditions: give a list, and each its type.") from error
        if obj.KIND.name in WORKLOAD_KINDS:
            # Checked as a manifest, which is stricter than for what a server has stored.
            self._parser.parse(raw | {"metadata": {"name": obj.name}, "status": {}}, place)
        changed = self._parser.parse(raw, place)
        if changed is None or changed.uid != obj.uid:
            raise InputError(f"{place}: changes the apiVersion or the UID. Leave those out.")
        if (kind := builtin_kind(changed)) == "Job":
            pods = _pods_asked_for(changed, self._run_times.get(obj.uid), 0, place)
            check_pods_made(pods, 0, place)
        # A pod's patch stands for its subresources too, such as a resize.
        if not isinstance(obj, Pod) and (field := immutable_change(obj, changed)):
            self._controllers.refuse(obj, refusal_of_change(field))
            return
        # As for `kubectl patch`, an unknown field is only warned of.
        for typo in find_typos(kind, without_nulls(patch)) if kind else ():
            log.warning("A patch may not do what was meant", event=place, problem=str(typo))
        if isinstance(changed, Node):
            changed = cordoned(changed, changed.spec.unschedulable)
        self._api.put(changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or not is_ready(new) or is_ready(old):
            return
        owner = new.controller
        seconds = self._run_times.get(new.uid, self._run_times.get(owner.uid if owner else ""))
        if seconds is not None:
            self._api.later(seconds, lambda: self._finish(new))

    def _finish(self, pod: Pod) -> None:
        if (now := self._api.current(pod)) is not None and is_ready(now):
            self._api.change(now, {"status": {"phase": "Succeeded"}})


def _pods_asked_for(obj: Object, run_for: float | None, nodes: int, place: str) -> int:
    kind = builtin_kind(obj)
    if kind not in WORKLOAD_KINDS:
        return int(kind == "Pod")
    workload = as_workload(obj)
    completions = workload.spec.completions
    if run_for is None or completions is None or not workload.size:
        return nodes if kind == "DaemonSet" else workload.size
    if completions <= limits.MAX_REPLICAS and run_for * completions > MAX_SECONDS * workload.size:
        raise InputError(
            f"{place}: its {completions:,} completions take more than the limit of a year. "
            "Ask for fewer, or for a shorter runFor."
        )
    return completions
