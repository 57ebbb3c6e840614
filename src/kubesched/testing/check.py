"""Runs each check on a plugin, and makes the report."""

import io
import warnings
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import replace

from kubesched.framework.plugin import Plugin
from kubesched.objects import Object
from kubesched.testing.checks import answers
from kubesched.testing.checks.harness import Harness, PluginUnderTest
from kubesched.testing.checks.hints import hints
from kubesched.testing.checks.inputs import InputGenerator, plain_inputs
from kubesched.testing.checks.introspection import PluginInternals
from kubesched.testing.checks.lifetimes import clones, per_pod_data
from kubesched.testing.checks.report import CheckFailed, Report
from kubesched.testing.checks.unreserve import unreserve
from kubesched.testing.cluster import Json

DEFAULT_BUDGET_MS = 50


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
    subject = PluginUnderTest(plugin, args, PluginInternals(plugin))
    with subject.isolated(), redirect_stdout(io.StringIO()):
        with Harness(subject, ()) as harness:
            samples = [harness._typed(each) for each in objects]
        crashes = answers.exceptions(subject, plain_inputs(samples))
        inputs = InputGenerator(subject, samples).generate()
        speed = answers.speed(subject, inputs, budget_ms)
        if speed.outcome == "failed":
            # The other checks try thousands of pods, which would take this plugin minutes.
            inputs = replace(inputs, pods=inputs.pods[:3])
        results = {
            "exceptions": crashes,
            "per-pod data": per_pod_data(subject, inputs),
            "clones": clones(subject, inputs),
            "unreserve": unreserve(subject, inputs),
            "hints": hints(subject, inputs),
            "sharing key": answers.sharing_key(subject, inputs),
            "scores": answers.scores(subject, inputs),
            "speed": speed,
        }
    return Report(plugin.name, results)


def kinds_read_by(plugin: type[Plugin], args: Json) -> list[type[Object]]:
    subject = PluginUnderTest(plugin, args, PluginInternals(plugin))
    with subject.isolated(), Harness(subject, ()) as harness:
        return harness.scheduler.kinds
