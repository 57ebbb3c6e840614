import json

from click.testing import CliRunner

from kubesched.cli import main
from kubesched.objects import Object


class Command:
    """`kubesched explain` at 80 columns, on the objects that it was last given."""

    def __init__(self, folder):
        self._file = folder / "cluster.json"
        self._flags = []

    def on(self, *objects):
        items = [each.raw if isinstance(each, Object) else each for each in objects]
        self._file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return self.with_flags("-f", self._file)

    def with_flags(self, *flags):
        self._flags = flags
        return self

    def run(self, *arguments, status=0):
        arguments = ["explain", *map(str, (*self._flags, *arguments))]
        result = CliRunner(env={"COLUMNS": "80"}).invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def text(self, *arguments):
        """With the wrapping undone."""
        return " ".join(self.run(*arguments).stdout.split())

    def pods(self, *arguments):
        return json.loads(self.run(*arguments, "-o", "json").stdout)["pods"]

    def pod(self, *arguments):
        [only] = self.pods(*arguments)
        return only
