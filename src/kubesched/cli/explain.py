"""`kubesched explain`."""

import click

from kubesched.cli import options
from kubesched.cli.output import print_data


@click.command("explain")
@click.argument("names", metavar="[POD]...", nargs=-1)
@options.file_options(required=True)
@options.config_option
@options.plugin_option
@options.output_option
def command(
    names: tuple[str, ...],
    paths: tuple[str, ...],
    namespace: str | None,
    extended_resource_toleration: bool,
    config_file: str | None,
    plugin_sources: tuple[str, ...],
    output: str,
) -> None:
    """Say why pods are pending, or where they would land."""
    from kubesched.explain import Evaluator, evaluate_pods
    from kubesched.objects import Pod

    config = options.read_config(config_file, plugin_sources)
    kinds = Evaluator(config).cluster.kinds
    manifests = options.read_manifests(
        paths, namespace, extended_resource_toleration, config, kinds
    )
    manifests.require_nodes()
    keys = {name if "/" in name else f"{namespace or 'default'}/{name}" for name in names}
    pods = [
        pod
        for pod in manifests.objects
        if isinstance(pod, Pod) and (pod.key in keys if keys else not pod.spec.node_name)
    ]
    evaluations = evaluate_pods(manifests.objects, pods, config)
    print_data({"pods": [each.to_json() for each in evaluations]}, output)
