"""`kubesched simulate`."""

from typing import TYPE_CHECKING, Any

import click

from kubesched.cli import options, whatif
from kubesched.cli.output import print_data, say

if TYPE_CHECKING:
    from kubesched.questions.outcome import Outcome
    from kubesched.simulate.audit import HintAudit
    from kubesched.simulate.trace import Trace

# The same in a pipe and on a terminal, so that a result does not depend on where it is read.
_SCREEN_LINES = 32


@click.command("simulate")
@whatif.common_options
@whatif.time_options
@options.config_option
@options.plugin_option
@click.option(
    "--fail-on-pending",
    is_flag=True,
    help="Exit 1 if the change has pods pending, preempted, lost, refused or not simulated, "
    "or if it blocks a drain or stalls a rollout.",
)
@click.option(
    "--allow-unexpanded",
    is_flag=True,
    help="Let --fail-on-pending pass workloads that are not turned into pods, such as CronJobs.",
)
@whatif.report_option
@click.option(
    "--metrics", type=whatif.OutputFile(), metavar="FILE", help="Also write Prometheus metrics."
)
@click.option("--trace", is_flag=True, help="Show each move of a pod in the queue.")
@click.option("--audit-hints", is_flag=True, help="Name any plugin whose hint misses an event.")
def command(**flags: Any) -> None:
    """Schedule manifests or a dump offline, on virtual time."""
    from kubesched.questions.outcome import Outcome
    from kubesched.questions.question import run_question
    from kubesched.simulate.audit import HintAudit
    from kubesched.simulate.history import History
    from kubesched.simulate.trace import Trace

    progress = whatif.set_up(flags)
    config = options.read_config(
        flags["config_file"], flags["plugin_sources"], precise_requeue=flags["precise_requeue"]
    )
    seed, timing = flags["seed"], bool(flags["metrics"])
    with whatif.simulating(config, seed, progress, "simulating", timing=timing) as simulation:
        scheduler = simulation.scheduler
        question = whatif.read_question(flags, config, scheduler.kinds)
        trace = Trace(simulation.clock) if flags["trace"] else None
        audit = HintAudit(scheduler) if flags["audit_hints"] else None
        history = History(simulation) if flags["report"] else None
        scheduler.observers.extend(filter(None, (trace, audit, history)))
        outcome = Outcome(simulation, question, run_question(simulation, question))
        progress.clear()
        # Files go first, so that a pipe that closes early does not lose them.
        if flags["metrics"]:
            whatif.write_file(flags["metrics"], scheduler.metrics.exposition())
        if history is not None:
            from kubesched.report.html import simulation_report

            whatif.write_file(flags["report"], simulation_report(outcome, history))
        _print(outcome, trace, audit, flags)
    if flags["fail_on_pending"]:
        _exit_on_failures(outcome, allow_unexpanded=flags["allow_unexpanded"])


def _print(
    outcome: "Outcome", trace: "Trace | None", audit: "HintAudit | None", flags: whatif.Flags
) -> None:
    if flags["output"] != "table":
        data = outcome.to_json()
        if flags["fail_on_pending"]:
            data["failures"] = dict(outcome.failures(allow_unexpanded=flags["allow_unexpanded"]))
        if trace is not None:
            data["trace"] = [move.to_json() for move in trace.moves]
        if audit is not None:
            data["missedEvents"] = [each.to_json() for each in audit.missed]
        print_data(data, flags["output"])
        return
    from kubesched.report.simulation import audit_page, simulation_page, trace_page

    page = simulation_page(outcome, height=_SCREEN_LINES)
    for more in (audit and audit_page(audit.missed), trace and trace_page(trace.moves)):
        if more:
            page.gap()
            page.lines += more.lines
    page.print()


def _exit_on_failures(outcome: "Outcome", *, allow_unexpanded: bool) -> None:
    from kubesched.report.simulation import describe_failures

    if failures := outcome.failures(allow_unexpanded=allow_unexpanded):
        waivable = any(each.kind == "unexpanded" for each in failures)
        waiver = " To accept such workloads, pass --allow-unexpanded." if waivable else ""
        say("failed", f"{describe_failures(failures)}.{waiver}")
        raise SystemExit(1)
