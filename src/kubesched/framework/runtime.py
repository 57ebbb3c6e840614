"""One profile's plugins, and what each status means at each extension point."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from time import perf_counter
from types import CoroutineType

from kubesched.cluster.guard import PLUGIN_FAULTS
from kubesched.framework import log
from kubesched.framework.cyclestate import Attempt, CycleState
from kubesched.framework.filtering import Diagnosis, Filtering
from kubesched.framework.handle import Handle
from kubesched.framework.hints import Action
from kubesched.framework.hooks import Hook, Units, is_built_in
from kubesched.framework.plugin import Plugin, PluginArgs
from kubesched.framework.plugin_api import deleting_for
from kubesched.framework.preemption.preemptor import Preemptor
from kubesched.framework.requeueing import Requeueing
from kubesched.framework.scoring import Scoring
from kubesched.framework.services import Services
from kubesched.framework.status import SKIP, SUCCESS, Code, PluginError, PostFilterResult, Status
from kubesched.framework.waiting import WaitingPod
from kubesched.objects import InputError, Pod

_NO_HELP = PostFilterResult(Status.unschedulable())
_TURNS_FOR_TASKS = 10


@dataclass(frozen=True)
class Profile:
    """A profile of the configuration, with all defaults and merges done."""

    name: str
    plugins: Mapping[str, tuple[type[Plugin], PluginArgs]]
    points: Mapping[str, list[str]]
    """The plugins at each extension point, in order."""
    weights: Mapping[str, int]
    percentage_of_nodes_to_score: int = 0
    parallelism: int = 16


class Framework:
    def __init__(self, profile: Profile, services: Services) -> None:
        self.name = profile.name
        self.profile = profile
        self.services = services
        self.handle = Handle(profile.name, services)
        self.plugins = {
            name: self._instantiate(cls, args) for name, (cls, args) in profile.plugins.items()
        }
        self.hooks: list[Hook] = []
        at, by_name = self._at, self._by_name
        self.filtering = self.handle._filtering = Filtering(
            at("preFilter", "pre_filter"),
            at("filter", "filter", "filter_node"),
            by_name("filter", "add_pod"),
            by_name("filter", "remove_pod"),
            profile.parallelism,
            set(),
            set(),
        )
        self.scoring = Scoring(
            at("preScore", "pre_score"),
            at("score", "score", "score_node"),
            by_name("score", "normalize_score"),
            dict(profile.weights),
            profile.parallelism,
        )
        self.post_filters = at("postFilter", "post_filter")
        self.previews = by_name("postFilter", "preview_post_filter")
        self.preemptors = [each for each in self.post_filters if isinstance(each.plugin, Preemptor)]
        previewed = (each for each in self.post_filters if each.name in self.previews)
        self.non_preemptors = [each for each in previewed if each not in self.preemptors]
        """The others that have a preview. One with none might evict pods for half a gang."""
        unit_hooks = at("preFilter", "unit_of", "unit_domains")
        self.units = Units(*unit_hooks) if unit_hooks else None
        services.units += filter(None, [self.units])
        self.explainers = by_name("filter", "explain_node")
        self._reservers, self._unreservers = at("reserve", "reserve"), at("reserve", "unreserve")
        self._permitters = at("permit", "permit")
        self._pre_binders = at("preBind", "pre_bind")
        self._pre_flights = by_name("preBind", "pre_bind_pre_flight")
        self._binders, self._post_binders = at("bind", "bind"), at("postBind", "post_bind")
        self._starters, self._stoppers = by_name("", "start"), by_name("", "stop")
        self._started: list[str] = []
        outside_attempts = Attempt(counted=services.timing)
        outside_attempts.release_measurements()
        observe = partial(self.observe, CycleState(outside_attempts))
        self.requeueing = Requeueing(at, services, observe)
        for name, hints in self.requeueing.hints.items():
            for hint in hints:
                services.cluster.objects(hint.kind)
            if is_built_in(type(plugin := self.plugins[name])):
                actions = reduce(or_, (h.actions for h in hints if h.kind is Pod), Action(0))
                if not actions & (Action.ADD | Action.DELETE):
                    self.filtering.pod_blind.add(name)
                if plugin._pods_never_help or Action.ADD not in actions:
                    self.filtering.never_helped.add(name)
        filters = self.filtering.pre_filters + self.filtering.filters
        self.works_per_node = bool(services.extenders) or any(hook.per_node for hook in self.hooks)
        self.all_built_in = all(hook.built_in for hook in self.hooks)
        self.all_known = not services.extenders and all(hook.known for hook in filters)
        self.nominators = frozenset(
            hook.name for hook in self.post_filters if hook.name in self.requeueing.hints
        )
        """Their hints are asked for a pod that has a nominated node."""
        self.can_preview = all(
            hook.known and hook.name in self.previews for hook in self.post_filters
        )
        self._durations = services.metrics.histogram(
            "framework_extension_point_duration_seconds",
            "Time that all plugins of an extension point took together.",
            ("extension_point", "status", "profile"),
            buckets=(0.0001, 2, 12),
        )

    def observe(
        self, state: CycleState, point: str, started: float, code: Code = Code.SUCCESS
    ) -> None:
        if state._attempt.counted:
            series = self._durations[point, code._value_, self.name]
            state._attempt.measure(series.observe, perf_counter() - started)

    async def start(self) -> None:
        """Raises `InputError` if a plugin cannot start."""
        for name in self.plugins:
            if name in self._starters and (failure := await _called(self._starters[name])):
                raise self._cannot_start(name, failure)
            self._started.append(name)

    async def stop(self) -> None:
        """On the plugins that have started, in reverse order."""
        while self._started:
            name = self._started.pop()
            if name in self._stoppers and (failure := await _called(self._stoppers[name])):
                log.error("A plugin failed to stop", plugin=name, err=failure)

    async def preview_post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis, only: list[Hook] | None = None
    ) -> PostFilterResult | None:
        """What PostFilter would do, with no effects. None if only trying would tell."""
        outcome = _NO_HELP
        for hook in self.post_filters if only is None else only:
            preview = self.previews.get(hook.name)
            if (result := preview and await preview.run(state, pod, diagnosis)) is None:
                return None
            if (outcome := _combined(outcome, hook, result)).status.code is not Code.UNSCHEDULABLE:
                break
        return outcome

    async def post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis, only: list[Hook] | None = None
    ) -> PostFilterResult:
        """The victims are those that a plugin names, and those that it deletes. In a transaction,
        a plugin that can say what it would do is asked that instead."""
        started, outcome = perf_counter(), _NO_HELP
        in_trial = self.services.cluster.transactions.current is not None
        with deleting_for(pod) as deletions:
            for hook in self.post_filters if only is None else only:
                preview = self.previews.get(hook.name) if in_trial else None
                if (result := preview and await preview.run(state, pod, diagnosis)) is None:
                    result = await hook.run(state, pod, diagnosis)
                outcome = _combined(outcome, hook, result)
                if outcome.status.code is not Code.UNSCHEDULABLE:
                    break
        deletions.victims.update((victim.uid, victim) for victim in outcome.victims)
        if self.post_filters:
            self.observe(state, "PostFilter", started, outcome.status.code)
        # Nothing is sent in a transaction, so a task that evicts needs only turns of the loop.
        for _ in range(_TURNS_FOR_TASKS if in_trial else 0):
            await asyncio.sleep(0)
        return outcome._replace(victims=tuple(deletions.victims.values()))

    async def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Status:
        hooks = [h for h in self._reservers if h.built_in or state._attempt.outside_reserve]
        return await self._until_failure("Reserve", hooks, state, pod, node_name)

    async def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        """On every Reserve plugin, whether or not its `reserve` was reached."""
        hooks = [h for h in self._unreservers if h.built_in or state._attempt.outside_reserve]
        await self._on_all("Unreserve", hooks[::-1], state, pod, node_name)

    async def permit(
        self, state: CycleState, pod: Pod, node_name: str, longest: float = math.inf
    ) -> Status:
        started, outcome = perf_counter(), SUCCESS
        timeouts = {}
        for hook in self._permitters:
            status = hook.status(await hook.run(state, pod, node_name))
            if status.code is Code.WAIT:
                timeouts[hook.name] = min(status.timeout, longest)
                outcome = status
            elif status.code is not Code.SUCCESS:
                outcome = _failure(hook, status)
                break
        if outcome.code is Code.WAIT:
            self.services.waiting[pod.uid] = WaitingPod(pod, timeouts, self.services.cluster)
        self.observe(state, "Permit", started, outcome.code)
        return outcome

    async def pre_bind_pre_flight(
        self, state: CycleState, pod: Pod, node_name: str
    ) -> tuple[Status, list[Hook]]:
        """With the PreBind plugins that have work to do, or that have no method to say so."""
        busy = []
        for hook in self._pre_binders:
            if (asked := self._pre_flights.get(hook.name)) is not None:
                status = asked.status(await asked.run(state, pod, node_name))
                if status.code is Code.SKIP:
                    continue
                if status.code is not Code.SUCCESS:
                    return _failure(asked, status), []
            busy.append(hook)
        return SUCCESS, busy

    async def pre_bind(
        self, state: CycleState, pod: Pod, node_name: str, only: list[Hook] | None = None
    ) -> Status:
        hooks = self._pre_binders if only is None else only
        return await self._until_failure("PreBind", hooks, state, pod, node_name)

    async def bind(self, state: CycleState, pod: Pod, node_name: str) -> Status:
        """Skip comes back if no plugin took the pod."""
        try:
            for extender in self.services.extenders:
                if extender.is_interested(pod) and await extender.bind(pod, node_name):
                    return SUCCESS
        except PluginError as error:
            return error.status
        started, outcome = perf_counter(), SKIP
        for hook in self._binders:
            result = hook.start(state, pod, node_name)
            status = hook.status(await result if type(result) is CoroutineType else result)
            if status.code is not Code.SKIP:
                outcome = status if status.code is Code.SUCCESS else _failure(hook, status)
                break
        self.observe(state, "Bind", started, outcome.code)
        return outcome

    async def post_bind(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if self._post_binders or state._attempt.counted:
            await self._on_all("PostBind", self._post_binders, state, pod, node_name)

    async def _until_failure(
        self, point: str, hooks: list[Hook], state: CycleState, pod: Pod, node_name: str
    ) -> Status:
        started, outcome = perf_counter(), SUCCESS
        for hook in hooks:
            result = hook.start(state, pod, node_name)
            if type(result) is CoroutineType:
                result = await result
            if result is not None and (status := hook.status(result)).code is not Code.SUCCESS:
                outcome = _failure(hook, status)
                break
        self.observe(state, point, started, outcome.code)
        return outcome

    async def _on_all(
        self, point: str, hooks: list[Hook], state: CycleState, pod: Pod, node_name: str
    ) -> None:
        started = perf_counter()
        for hook in hooks:
            result = await hook.run(state, pod, node_name)
            if isinstance(result, Status) and result.code is not Code.SUCCESS:
                log.error(f"{point} failed", plugin=hook.name, pod=pod.key, err=result.message)
        self.observe(state, point, started)

    def _instantiate(self, cls: type[Plugin], args: PluginArgs) -> Plugin:
        try:
            plugin = cls()
            plugin.args, plugin.handle = args, self.handle
            plugin._set_up_base()
            self.services.activity.context(plugin).run(plugin.setup)
            if not (isinstance(plugin.timeout, int | float) and plugin.timeout > 0):
                raise ValueError(f"timeout must be a number of seconds, not {plugin.timeout!r}")
        except PLUGIN_FAULTS as error:
            raise self._cannot_start(cls.name, f"{type(error).__name__}: {error}") from error
        return plugin

    def _cannot_start(self, plugin: str, why: str) -> InputError:
        return InputError(f"profile {self.name}: plugin {plugin} failed to start: {why}")

    def _at(self, point: str, *methods: str) -> list[Hook]:
        """These methods of the plugins at a point; with no point, of all plugins."""
        services = self.services
        hooks = [
            Hook(self.plugins[name], method, self.name, services.activity, services.metrics)
            for name in self.profile.points.get(point, self.plugins)
            for method in methods
            if hasattr(self.plugins[name], method) and point not in self.plugins[name]._idle_points
        ]
        self.hooks += hooks
        return hooks

    def _by_name(self, point: str, method: str) -> dict[str, Hook]:
        return {hook.name: hook for hook in self._at(point, method)}


async def _called(hook: Hook) -> str:
    """Why a method with no arguments failed, if it did."""
    result = hook.call()
    if type(result) is CoroutineType:
        result = await hook.wait(result)
    return result.message if isinstance(result, Status) else ""


def _combined(so_far: PostFilterResult, hook: Hook, result: object) -> PostFilterResult:
    """It stays Unschedulable for as long as the next PostFilter plugin should be tried."""
    if result is None:
        return so_far
    if not isinstance(result, PostFilterResult):
        result = PostFilterResult(hook.status(result))
    if not (
        isinstance(result.status, Status)
        and isinstance(result.nominated_node, str | None)
        and isinstance(result.victims, tuple | list | set)
        and all(isinstance(victim, Pod) for victim in result.victims)
    ):
        advice = "write PostFilterResult(status, nominated_node=name), with any victims as pods"
        result = PostFilterResult(Status.error(f"{hook.name} returned a wrong result; {advice}"))
    status = result.status.by(hook.name)
    if status.code in (Code.SUCCESS, Code.UNRESOLVABLE):
        return result._replace(status=status)
    if not status.rejected:
        return PostFilterResult(Status.error(status.message).by(hook.name))
    node = so_far.nominated_node if result.nominated_node is None else result.nominated_node
    reasons, cause = so_far.status.reasons + status.reasons, so_far.status.cause or status.cause
    return PostFilterResult(Status(Code.UNSCHEDULABLE, reasons, cause=cause), node)


def _failure(hook: Hook, status: Status) -> Status:
    return status.by(hook.name) if status.rejected else hook.error(status).status
