"""`kubesched check-plugin`."""

from typing import TYPE_CHECKING, Any

import click

from kubesched.cli.options import repeating
from kubesched.cli.output import warn

if TYPE_CHECKING:
    from kubesched import Object, Plugin


@click.command("check-plugin", short_help="Test plugins for the classic mistakes.")
@click.argument("sources", metavar="FILE_OR_MODULE...", nargs=-1, required=True)
@repeating(
    "-f --filename paths PATH",
    "Sample pods, workloads, nodes and other objects that the plugin reads.",
)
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
    from kubesched.testing.check import DEFAULT_BUDGET_MS, examine

    budget_ms = DEFAULT_BUDGET_MS if budget_ms is None else budget_ms or None
    failed = False
    for plugin in dict.fromkeys(each for source in sources for each in load_plugins(source)):
        args = _args(plugin, config, sources) if config else {}
        report = examine(plugin, args, _samples(plugin, args, paths) if paths else [], budget_ms)
        click.echo("\n".join(map(printable, str(report).splitlines())))
        failed |= bool(report.failed)
    raise SystemExit(int(failed))


def _args(plugin: "type[Plugin]", config: str, sources: tuple[str, ...]) -> Any:
    import msgspec

    from kubesched.questions.configuration import read_config

    for profile in read_config(config, sources).profiles:
        if plugin.name in profile.plugins:
            return msgspec.json.decode(msgspec.json.encode(profile.plugins[plugin.name][1]))
    warn(f"{config} does not enable {plugin.name}, so it is checked with its default args.")
    return {}


def _samples(plugin: "type[Plugin]", args: Any, paths: tuple[str, ...]) -> "list[Object]":
    from kubesched import Pod
    from kubesched.manifests import load, with_kinds
    from kubesched.manifests.kinds import WORKLOAD_KINDS
    from kubesched.simulate.expansion import expand
    from kubesched.testing.check import kinds_read_by

    kinds = kinds_read_by(plugin, args)
    manifests = with_kinds(load(paths), kinds)
    for warning in (*manifests.warnings, *manifests.unexpanded, *manifests.refused):
        warn(str(warning))
    objects = list(manifests.objects)
    for obj in manifests.objects:
        if obj.KIND.name in WORKLOAD_KINDS and not isinstance(obj, Pod) and manifests.is_new(obj):
            expansion = expand(obj, manifests)
            objects += (*expansion.pods, *expansion.others)
    return [obj for obj in objects if type(obj) in kinds]
