"""The options that several commands share, and what they mean."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def duration(value: str | float) -> float:
    """An option's type, for such as 30s or 1h30m. The value is in seconds."""
    from kubesched.objects.duration import parse_duration

    try:
        return parse_duration(value) if isinstance(value, str) else value
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def single(usage: str, text: str) -> Callable[[F], F]:
    """For an option that names an input or an output, which a second value would drop unseen."""

    def only(ctx: click.Context, param: click.Parameter, values: tuple[Any, ...]) -> Any:
        if len(set(values)) > 1:
            raise click.UsageError(f"{param.opts[-1]} takes one value. Give it only once.", ctx)
        return values[0] if values else None

    name, metavar = usage.split()
    return click.option(name, metavar=metavar, help=text, multiple=True, callback=only)


def repeating(usage: str, text: str, **settings: Any) -> Callable[[F], F]:
    """`usage` is the option's names, and then the word for its value."""
    *names, metavar = usage.split()
    return click.option(*names, metavar=metavar, multiple=True, help=f"{text} Repeats.", **settings)


config_option = single("--config FILE", "A KubeSchedulerConfiguration.")
plugin_option = repeating(
    "--plugin FILE_OR_MODULE", "Load plugins; without --config, also enable them."
)
workload_rules_option = repeating(
    "--workload-rules FILE", "WorkloadRules, which turn more operators' kinds into pods."
)
precise_requeue_option = click.option(
    "--precise-requeue/--no-precise-requeue",
    default=True,
    help="Retry a pod only if it could now fit (default), or on any hint, as kube-scheduler does.",
)
release_options = together(
    click.option(
        "--emulated-version",
        metavar="RELEASE",
        help="Decide as this Kubernetes does, 1.32 to 1.37. Default: the cluster's, else 1.34.",
    ),
    repeating("--feature-gates NAME=BOOL,...", "kube-scheduler's feature gates."),
)
flush_option = click.option(
    "--pod-max-in-unschedulable-pods-duration",
    type=duration,
    help="When a pod that nothing has woken is tried anyway. Default: 5m.",
)
seed_option = click.option("--seed", type=int, default=0, help="Fixes tie-breaks. Default: 0.")
output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml", "markdown"]),
    default="table",
    help="The format. Default: table.",
)
cluster_options = together(
    click.option("--kubeconfig", metavar="FILE", help="The kubeconfig file, as for kubectl."),
    click.option("--context", metavar="NAME", help="The kubeconfig context to use."),
)


def file_options(*, required: bool) -> Callable[[F], F]:
    return together(
        repeating(
            "-f --filename paths PATH",
            "Manifests or a dump: a file, a folder, or - for standard input.",
            required=required,
        ),
        click.option("-n", "--namespace", help="The namespace of objects and names with none."),
        click.option(
            "--extended-resource-toleration",
            is_flag=True,
            help="Admit new pods as the ExtendedResourceToleration plugin does.",
        ),
        workload_rules_option,
    )
