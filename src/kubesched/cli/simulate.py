"""`kubesched simulate`."""

import click

from kubesched.cli import options
from kubesched.cli.output import print_data


@click.command("simulate")
@options.file_options(required=True)
@options.config_option
@options.plugin_option
@options.seed_option
@options.precise_requeue_option
@click.option("--until", type=options.Duration(), help="Stop at this virtual time, such as 30s.")
def command(
    paths: tuple[str, ...],
    namespace: str | None,
    extended_resource_toleration: bool,
    config_file: str | None,
    plugin_sources: tuple[str, ...],
    seed: int,
    precise_requeue: bool,
    until: float | None,
) -> None:
    """Schedule manifests or a dump offline, on virtual time."""
    from kubesched.live.extender import ExtenderConnections
    from kubesched.simulate.simulation import Simulation

    config = options.read_config(config_file, plugin_sources, precise_requeue=precise_requeue)
    connections = ExtenderConnections()
    with Simulation(config, seed=seed, transport=connections) as simulation:
        kinds = simulation.scheduler.kinds
        manifests = options.read_manifests(
            paths, namespace, extended_resource_toleration, config, kinds
        )
        manifests.require_nodes()
        simulation.load(manifests)
        simulation.run(until)
        simulation.complete(connections.close())
        print_data(simulation.to_json(), "json")
