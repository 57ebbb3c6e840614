"""`kubesched snapshot`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import click

from kubesched.cli import options
from kubesched.cli.output import warn


@click.command("snapshot", short_help="Save what scheduling needs from a live cluster.")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@options.cluster_options
@options.config_option
@options.plugin_option
@click.option(
    "-o",
    "--output",
    type=click.Choice(["json", "yaml"]),
    help="The format. Default: yaml if FILE is named so, else json, which loads much faster.",
)
def command(
    file: str,
    kubeconfig: str | None,
    context: str | None,
    config_file: str | None,
    plugin_sources: tuple[str, ...],
    output: str | None,
) -> None:
    """Save what scheduling needs from a cluster to FILE, or to standard output.

    Only reads. Leaves out environment values, commands and last-applied annotations.
    A FILE that ends in .gz is gzipped. With --config or --plugin, the kinds that those plugins
    watch are saved too.
    """
    from kubesched.apiclient.reader import ClusterReader
    from kubesched.explain.evaluator import Evaluator
    from kubesched.framework.api import ApiError
    from kubesched.live.extender import ExtenderConnections
    from kubesched.questions.snapshot import read_snapshot, write_list

    config = options.read_config(config_file, plugin_sources)
    evaluator = Evaluator(config, transport=ExtenderConnections())
    evaluator.cancel_background()
    named_yaml = file.removesuffix(".gz").endswith((".yaml", ".yml"))
    as_yaml = output == "yaml" if output else named_yaml
    try:
        with ClusterReader(kubeconfig, context) as reader, _opened(file) as stream:
            objects = read_snapshot(reader, evaluator.cluster.kinds, warn)
            count = write_list(objects, stream, as_yaml=as_yaml)
    except ApiError as error:
        raise click.ClickException(f"the cluster could not be read: {error}") from error
    click.echo(f"Saved {count:,} objects.", err=True)


@contextmanager
def _opened(file: str) -> Iterator[IO[bytes]]:
    """An earlier snapshot is replaced only by a whole one."""
    import gzip
    import tempfile

    from kubesched.objects import InputError

    if file == "-":
        yield sys.stdout.buffer
        return
    path = Path(file)
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".snapshot-") as folder:
            partial = Path(folder, path.name)
            with (gzip.open if path.suffix == ".gz" else open)(partial, "wb") as stream:
                yield cast(IO[bytes], stream)
            os.replace(partial, path.resolve())
    except OSError as error:
        raise InputError(f"{file}: cannot be written: {error.strerror}. Check the path.") from error
