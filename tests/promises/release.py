"""What one release's manual promised: a folder with promises.yaml and the files that it names.

To add a release, make a folder with what its manual adds, and run `python -m tests.promises FOLDER`
with that release installed. Never edit a folder to make a test pass.
"""

import json
from contextlib import chdir

import yaml
from click.testing import CliRunner

from kubesched.cli import main


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.promises = yaml.safe_load((folder / "promises.yaml").read_text())

    def signatures(self, section):
        """Each with the name of its owner, or with "" for an export."""
        for line in self.promises.get(section, "").splitlines():
            owner, _, members = line.rpartition(": ")
            yield from ((owner, each) for each in members.split("; "))

    def answer(self, name, snapshot="snapshot.json"):
        case = self.promises["answers"][name]
        command = case["command"].replace("snapshot.json", snapshot)
        with chdir(self.folder):
            result = CliRunner().invoke(main, f"{command} -o json", catch_exceptions=False)
        assert result.exit_code == case.get("status", 0), result.stderr
        return json.loads(result.stdout)


def key_paths(value, path=""):
    """Such as ".pods[].node: text", for every key. A null has no type to keep."""
    if isinstance(value, dict):
        inner = [key_paths(item, f"{path}.{key}") for key, item in value.items()]
    elif isinstance(value, list):
        inner = [key_paths(item, f"{path}[]") for item in value]
    else:
        kind = {str: "text", bool: "boolean", int: "number", float: "number"}.get(type(value))
        inner = [{f"{path}: {kind}"}] if kind else []
    return set().union(*inner) or {path}


def lost_keys(promised, answer):
    found = key_paths(answer)
    return [
        path
        for path in promised
        if not any(each.startswith(path) and each[len(path) :][:1] in ".[:" for each in found)
    ]


def narrowed(answer, values):
    """`answer`, with only the keys that `values` has."""
    if isinstance(answer, dict) and isinstance(values, dict):
        return {key: narrowed(answer[key], values[key]) for key in values if key in answer}
    if isinstance(answer, list) and isinstance(values, list) and len(answer) == len(values):
        return list(map(narrowed, answer, values))
    return answer
