"""The options that several commands share, and what they mean."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kubesched.cli.output import say, warn

if TYPE_CHECKING:
    from kubesched.manifests import Manifests
    from kubesched.objects import Object
    from kubesched.scheduler.config import Config

F = TypeVar("F", bound=Callable[..., Any])

_KINDS_NAMED = 8


class Duration(click.ParamType):  # type: ignore[type-arg]
    """Such as 30s or 1h30m; the value is in seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from kubesched.objects.duration import parse_duration

        try:
            return parse_duration(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


config_option = click.option(
    "--config", "config_file", metavar="FILE", help="A KubeSchedulerConfiguration."
)
plugin_option = click.option(
    "--plugin",
    "plugin_sources",
    metavar="FILE_OR_MODULE",
    multiple=True,
    help="Load plugins; without --config, also enable them. Repeats.",
)
precise_requeue_option = click.option(
    "--precise-requeue/--no-precise-requeue",
    default=True,
    help="Retry a pod only if it could now fit (default), or on any hint, as kube-scheduler does.",
)
seed_option = click.option("--seed", type=int, default=0, help="Fixes tie-breaks. Default: 0.")
output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml"]),
    default="table",
    help="The format. Default: table.",
)
cluster_options = together(
    click.option("--kubeconfig", metavar="FILE", help="The kubeconfig file, as for kubectl."),
    click.option("--context", metavar="NAME", help="The kubeconfig context to use."),
)


def file_options(*, required: bool) -> Callable[[F], F]:
    return together(
        click.option(
            "-f",
            "--filename",
            "paths",
            metavar="PATH",
            multiple=True,
            required=required,
            help="Manifests or a dump: a file, a folder, or - for standard input. Repeats.",
        ),
        click.option("-n", "--namespace", help="The namespace of objects and names with none."),
        click.option(
            "--extended-resource-toleration",
            is_flag=True,
            help="Admit new pods as the ExtendedResourceToleration plugin does.",
        ),
    )


def read_config(
    config_file: str | None,
    plugin_sources: Sequence[str],
    *,
    profile_name: str | None = None,
    precise_requeue: bool = True,
) -> "Config":
    """`profile_name` names the one profile that there is when no file is given."""
    from dataclasses import replace

    from kubesched.manifests import read_documents
    from kubesched.objects import InputError
    from kubesched.scheduler.config import load_config
    from kubesched.scheduler.registry import load_plugins

    plugins = list(
        dict.fromkeys(each for source in plugin_sources for each in load_plugins(source))
    )
    if config_file is None:
        config = load_config(None, plugins, source="--plugin", profile_name=profile_name)
    else:
        documents = read_documents(config_file)
        if len(documents) != 1:
            raise InputError(
                f"{config_file}: it holds {len(documents)} documents. "
                "Give a file with one KubeSchedulerConfiguration."
            )
        config = load_config(documents[0], plugins, source=config_file)
    for warning in config.warnings:
        warn(warning)
    return replace(config, queue=replace(config.queue, precise=precise_requeue))


def read_manifests(
    paths: Sequence[str],
    namespace: str | None,
    extended_resource_toleration: bool,
    config: "Config",
    kinds: "Iterable[type[Object]]",
) -> "Manifests":
    from collections import Counter

    from kubesched.manifests import load
    from kubesched.manifests.kinds import WORKLOAD_KINDS, as_workload, builtin_kind
    from kubesched.objects import Pod

    manifests = load(
        paths,
        namespace=namespace or "default",
        extended_resource_toleration=extended_resource_toleration,
    ).with_kinds(kinds)
    for warning in (*manifests.warnings, *manifests.unexpanded, *manifests.refused):
        warn(str(warning))
    if skipped := manifests.skipped:
        listed = [f"{count:,} {kind}" for kind, count in skipped.most_common(_KINDS_NAMED)]
        more = " and more" if len(skipped) > len(listed) else ""
        say(
            "note",
            f"skipped {skipped.total():,} object(s) of other kinds: {', '.join(listed)}{more}.",
        )
    served = {profile.name for profile in config.profiles}
    waiting: Counter[tuple[str, str]] = Counter()
    for obj in manifests.objects:
        if isinstance(obj, Pod):
            if not obj.spec.node_name:
                waiting["pending pod(s)", obj.spec.scheduler_name] += 1
        elif manifests.is_new(obj) and builtin_kind(obj) in WORKLOAD_KINDS:
            waiting["workload(s)", as_workload(obj).spec.template.spec.scheduler_name] += 1
    for (what, name), count in waiting.items():
        consequence = (
            "the default profile stands in" if config.serves_every_pod else "no profile has it"
        )
        if name not in served:
            warn(f"{count} {what} name the scheduler {name!r}; {consequence}.")
    return manifests
