"""`kubesched check-plugin`."""

from typing import Any

import click

from kubesched.cli.options import repeating
from kubesched.cli.output import warn


@click.command("check-plugin", short_help="Test plugins for the classic mistakes.")
@click.argument("sources", metavar="FILE_OR_MODULE...", nargs=-1, required=True)
@repeating("-f --filename paths PATH", "Sample pods, workloads, nodes and other objects.")
@click.option("--config", metavar="FILE", help="Take the plugin's args from its pluginConfig.")
@click.option(
    "--budget-ms",
    type=click.FloatRange(min=0),
    help="What one pod may take on 1,000 nodes; 0 leaves speed out. Default: 50.",
)
def command(
    sources: tuple[str, ...], paths: tuple[str, ...], config: str | None, budget_ms: float | None
) -> None:
    """Run plugins in the situations that bring out the classic mistakes."""
    from kubesched.report.terminal import printable
    from kubesched.scheduler.registry import load_plugins
    from kubesched.testing.check import DEFAULT_BUDGET_MS, examine, read_samples

    budget_ms = DEFAULT_BUDGET_MS if budget_ms is None else budget_ms or None
    failed = False
    for plugin in dict.fromkeys(each for source in sources for each in load_plugins(source)):
        args = _args(plugin.name, config, sources) if config else {}
        samples = read_samples(plugin, args, paths, warn) if paths else []
        report = examine(plugin, args, samples, budget_ms)
        click.echo("\n".join(map(printable, str(report).splitlines())))
        failed |= bool(report.failed)
    raise SystemExit(int(failed))


def _args(name: str, config: str, sources: tuple[str, ...]) -> Any:
    import msgspec

    from kubesched.questions.configuration import read_config

    for profile in read_config(config, sources).profiles:
        if name in profile.plugins:
            return msgspec.json.decode(msgspec.json.encode(profile.plugins[name][1]))
    warn(f"{config} does not enable {name}, so it is checked with its default args.")
    return {}
