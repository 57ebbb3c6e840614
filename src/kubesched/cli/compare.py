"""`kubesched compare`."""

from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from kubesched.cli import options, whatif
from kubesched.cli.output import print_data, warn

if TYPE_CHECKING:
    from kubesched.scheduler.config import Config

_DEFAULT = "default"


@click.command("compare", short_help="Set configurations or plugins side by side.")
@click.option(
    "--config",
    "config_files",
    metavar="FILE",
    multiple=True,
    help="A KubeSchedulerConfiguration to compare, or the word default. Repeats.",
)
@click.option(
    "--plugin",
    "plugin_sources",
    metavar="FILE_OR_MODULE",
    multiple=True,
    help="Plugins to compare with the default; with --config, only loaded. Repeats.",
)
@click.option(
    "--seeds", type=click.IntRange(1, 100), default=5, metavar="N", help="Runs of each. Default: 5."
)
@click.option("--from-scratch", is_flag=True, help="Schedule the running pods anew as well.")
@whatif.common_options
@whatif.time_options
@whatif.report_option
def command(**flags: Any) -> None:
    """Run configurations or plugins on the same input, over several seeds.

    One that is given alone is compared with the default.
    """
    from kubesched.questions.comparison import Comparison, ConfigRuns, from_scratch, measure
    from kubesched.report.comparison import comparison_page
    from kubesched.report.html import comparison_report
    from kubesched.report.html_data import run_data
    from kubesched.simulate.history import History

    progress = whatif.set_up(flags)
    configs = _read_configs(flags)
    question = whatif.read_question_for(flags, list(configs.values()), progress)
    if flags["from_scratch"]:
        question = replace(question, manifests=from_scratch(question.manifests))
    seeds = list(range(flags["seed"], flags["seed"] + flags["seeds"]))
    over_time = question.scenario is not None and question.scenario.span > 0
    comparison = Comparison(seeds, [ConfigRuns(name) for name in configs], over_time)
    reported, had_work = [], False
    for configuration in comparison.configurations:
        for seed in seeds:
            label = f"{configuration.name}, run {len(configuration.runs) + 1} of {len(seeds)}"
            config = configs[configuration.name]
            with whatif.simulating_again(config, seed, progress, label) as simulation:
                history = History(simulation) if flags["report"] and seed == seeds[0] else None
                simulation.scheduler.observers.extend([history] if history else [])
                outcome, figures = measure(simulation, question)
                configuration.runs.append(figures)
                had_work |= bool(outcome.pod_outcomes)
                if history is not None:
                    reported.append(run_data(outcome, history, configuration.name))
    if not had_work:
        warn("no pod needs a node, so there is nothing to compare. Try --from-scratch.")
    if flags["report"]:
        whatif.write_file(flags["report"], comparison_report(comparison, reported))
    if flags["output"] == "table":
        comparison_page(comparison).print()
    else:
        print_data(comparison.to_json(), flags["output"])


def _read_configs(flags: whatif.Flags) -> "dict[str, Config]":
    files, sources = flags["config_files"], flags["plugin_sources"]
    if files:
        sources_by_name = {
            file: (None, ()) if file == _DEFAULT else (file, sources) for file in files
        }
    else:
        sources_by_name = {source: (None, (source,)) for source in sources}
    if len(sources_by_name) == 1 or not files:
        sources_by_name = {_DEFAULT: (None, ())} | sources_by_name
    if len(sources_by_name) < 2:
        raise click.UsageError("Give something to compare with --config or --plugin.")
    short = [PurePath(name).name for name in sources_by_name]
    names = short if len(set(short)) == len(short) else list(sources_by_name)
    return {
        name: options.read_config(*each, precise_requeue=flags["precise_requeue"])
        for name, each in zip(names, sources_by_name.values(), strict=True)
    }
