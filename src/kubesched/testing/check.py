"""Runs each check on a plugin, and makes the report."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from kubesched.framework.plugin import Plugin
from kubesched.manifests import load, with_kinds
from kubesched.manifests.kinds import WORKLOAD_KINDS, Json
from kubesched.objects import Object
from kubesched.simulate.expansion import expand
from kubesched.testing.checks import answers
from kubesched.testing.checks.harness import Harness, PluginUnderTest
from kubesched.testing.checks.hints import hints
from kubesched.testing.checks.inputs import InputGenerator, Inputs
from kubesched.testing.checks.lifetimes import clones, per_pod_data, unreserve
from kubesched.testing.checks.report import CheckFailed, CheckResult, Mistake, Report

DEFAULT_BUDGET_MS = 50
_CHECKS = {
    "per-pod data": per_pod_data,
    "clones": clones,
    "unreserve": unreserve,
    "hints": hints,
    "sharing key": answers.sharing_key,
    "scores": answers.scores,
}


def check_plugin(
    plugin: type[Plugin],
    *,
    args: Json | None = None,
    objects: Iterable[Object | Json] = (),
    budget_ms: float | None = DEFAULT_BUDGET_MS,
) -> Report:
    """Raises `CheckFailed` on a mistake, and warns of each check that it could not exercise.

    `objects` are sample pods, nodes and whatever else the plugin reads. `budget_ms` is the time
    that one pod may take on 1,000 nodes; with None, nothing depends on the machine's speed.
    """
    __tracebackhide__ = True
    report = examine(plugin, args or {}, objects, budget_ms)
    if report.failed:
        raise CheckFailed(report)
    for check in report.untested:
        summary = report.results[check].summary
        warnings.warn(f"{plugin.name}: {check} is untested: {summary}", stacklevel=2)
    return report


def examine(
    plugin: type[Plugin], args: Json, objects: Iterable[Object | Json], budget_ms: float | None
) -> Report:
    if not (isinstance(plugin, type) and issubclass(plugin, Plugin)):
        raise TypeError(f"give a subclass of kubesched.Plugin, not {plugin!r}")
    with PluginUnderTest(plugin, args).isolated() as subject:
        with Harness(subject, ()) as harness:
            generator = InputGenerator(subject, [harness._typed(each) for each in objects])
        results = {"exceptions": _result(answers.exceptions, generator.plain)}
        inputs = generator.generate()
        speed = _result(partial(answers.speed, budget_ms=budget_ms), inputs)
        if speed.outcome == "failed":
            # The other checks try thousands of pods, which would take this plugin minutes.
            inputs = inputs._replace(pods=inputs.pods[:3])
        results |= {name: _result(check, inputs) for name, check in _CHECKS.items()}
    return Report(plugin.name, results | {"speed": speed})


def _result(check: Callable[[Inputs], CheckResult], inputs: Inputs) -> CheckResult:
    try:
        return check(inputs)
    except Mistake as mistake:
        return mistake.result


def read_samples(
    plugin: type[Plugin], args: Json, paths: Sequence[str], warn: Callable[[str], None]
) -> list[Object]:
    """The files' objects of the kinds that the plugin reads, with the pods of new workloads."""
    with PluginUnderTest(plugin, args).isolated() as subject, Harness(subject, ()) as harness:
        kinds = harness.scheduler.kinds
    manifests = with_kinds(load(paths), kinds)
    for warning in (*manifests.warnings, *manifests.unexpanded, *manifests.refused):
        warn(str(warning))
    new = (each for each in manifests.objects if manifests.is_new(each))
    expansions = (expand(each, manifests) for each in new if each.KIND.name in WORKLOAD_KINDS)
    made = (obj for each in expansions for obj in (*each.pods, *each.others))
    return [obj for obj in (*manifests.objects, *made) if type(obj) in kinds]
