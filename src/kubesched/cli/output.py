"""Results go to standard output; warnings and errors to standard error."""

import click


def say(label: str, message: str) -> None:
    from kubesched.objects.errors import readable

    click.echo(f"{label}: {readable(message)}", err=True)


def warn(message: str) -> None:
    say("warning", message)


def print_data(data: object, output: str) -> None:
    """`output` is json or yaml."""
    if output == "yaml":
        from kubesched.manifests import to_yaml

        click.echo(to_yaml(data), nl=False)
    else:
        import msgspec

        click.echo(msgspec.json.format(msgspec.json.encode(data)))
