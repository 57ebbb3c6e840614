"""Runs the what-if commands in this process, on objects given as plain dicts."""

import json
from pathlib import Path

from click.testing import CliRunner

from kubesched.cli import main
from tests.support.manifests import manifest, pod

EXAMPLES = Path(__file__).parents[2] / "examples" / "whatif"
NO_BUDGETS = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudgetList", "items": []}


class Commands:
    def __init__(self, folder):
        self.folder = folder

    def file(self, name, content):
        path = self.folder / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def scenario(self, *events):
        document = {"apiVersion": "kubesched/v1", "kind": "Scenario", "events": events}
        return f"--scenario={self.file('scenario.json', document)}"

    def run(self, command, objects, *flags):
        arguments = [command, "-f", self.file("input.json", objects), *flags]
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def json(self, command, objects, *flags):
        result = self.run(command, objects, *flags, "-o", "json")
        assert result.stdout, result.stderr
        data = json.loads(result.stdout)
        assert result.exit_code == bool(data.get("failures")), result.stderr
        return data

    def error(self, command, objects, *flags):
        result = self.run(command, objects, *flags)
        assert (result.exit_code, result.stdout) == (2, "")
        return " ".join(result.stderr.split())


def running(name, on, *, owner=None, app=None, meta=(), status=(), **spec):
    """A pod as a dump shows it. `owner` is "Kind/name"; with no node it is pending."""
    meta = {"labels": {"app": app or name}, **dict(meta)}
    if owner:
        kind, owner_name = owner.split("/")
        reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner_name, "controller": True}
        meta["ownerReferences"] = [reference]
    status = {"phase": "Running" if on else "Pending", **dict(status)}
    return pod(name, meta=meta, nodeName=on, **spec) | {"status": status}


def budget(name, app, **spec):
    selector = {"matchLabels": {"app": app}}
    return manifest("PodDisruptionBudget", name, spec={"selector": selector, **spec})


def quota(**hard):
    return manifest("ResourceQuota", "quota", spec={"hard": hard})


def placements(data):
    return {entry["pod"].removeprefix("default/"): entry["node"] for entry in data["pods"]}
