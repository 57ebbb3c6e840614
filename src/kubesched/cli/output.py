"""Results go to standard output; warnings and errors to standard error."""

import re

import click

# Users' text must not be able to move the cursor or recolour the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(label: str, message: str) -> None:
    printable = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", message)
    click.echo(f"{label}: {printable}", err=True)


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
