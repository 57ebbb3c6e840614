"""Commands and options, and nothing else. Each imports what it needs only when it runs."""

from importlib import import_module
from typing import Any

import click

_COMMANDS = [
    "run",
    "simulate",
    "explain",
    "capacity",
    "compare",
    "check-plugin",
    "sandbox",
    "snapshot",
]


class RunFailure(click.ClickException):
    def show(self, file: Any = None) -> None:
        from kubesched.cli.output import say

        say("error", self.message)


class BadInput(RunFailure):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        from kubesched.objects import InputError

        try:
            return super().invoke(ctx)
        except InputError as error:
            raise BadInput(str(error)) from error


@click.group("kubesched", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kubesched")
def main() -> None:
    """A Kubernetes scheduler that takes Python plugins, explains itself, and runs offline."""
