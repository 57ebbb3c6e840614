"""`kubesched compare`."""

from typing import Any

import click

from kubesched.cli import RunFailure, whatif


@click.command("compare", short_help="Set configurations or plugins side by side.")
@click.option(
    "--config",
    metavar="FILE",
    multiple=True,
    help="A KubeSchedulerConfiguration to compare, or the word default. Repeats.",
)
@click.option(
    "--plugin",
    metavar="FILE_OR_MODULE",
    multiple=True,
    help="Plugins to compare with the default; with --config, only loaded. Repeats.",
)
@click.option("--seeds", type=int, default=5, metavar="N", help="Runs of each. Default: 5.")
@click.option("--from-scratch", is_flag=True, help="Schedule the running pods anew as well.")
@click.option(
    "--jobs", type=int, metavar="N", help="Processes to use. Default: all cores, for large inputs."
)
@whatif.common_options
@whatif.time_options
@whatif.report_option
def command(output: str, **flags: Any) -> None:
    """Run configurations or plugins on the same input, over several seeds.

    One that is given alone is compared with the default.
    """
    from kubesched import WorkerError

    try:
        whatif.show(whatif.load(flags).compare(**flags), output)
    except WorkerError as error:
        raise RunFailure(str(error)) from error
