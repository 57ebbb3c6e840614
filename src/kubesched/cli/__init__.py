"""Commands and options, and nothing else. Each imports what it needs only when it runs."""

import os
from pkgutil import resolve_name
from typing import Any

import click

from kubesched.cli.output import say

_COMMANDS = {
    "run": "run:command",
    "simulate": "offline:simulate",
    "explain": "explain:command",
    "capacity": "offline:capacity",
    "compare": "offline:compare",
    "resilience": "offline:resilience",
    "check-plugin": "check_plugin:command",
    "sandbox": "sandbox:command",
    "snapshot": "offline:snapshot",
}


class RunFailure(click.ClickException):
    def show(self, file: Any = None) -> None:
        say("error", self.message)


class BadInput(RunFailure):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        where = _COMMANDS.get(cmd_name)
        return resolve_name(f"{__name__}.{where}") if where else None

    def invoke(self, ctx: click.Context) -> Any:
        # NumPy's linear algebra starts a thread for each core, and each would spin for 0.1 s.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
        from kubesched.objects import InputError

        try:
            return super().invoke(ctx)
        except InputError as error:
            raise BadInput(str(error)) from error


@click.group("kubesched", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kubesched")
def main() -> None:
    """A Kubernetes scheduler that takes Python plugins, explains itself, and runs offline."""
