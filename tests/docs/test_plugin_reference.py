"""The Python reference shows the code's own parameter names, and mentions every public name."""

import re

import pytest

from kubesched import Action
from kubesched.framework.plugin import METHODS
from kubesched.testing import Cluster
from tests.support.docs import ROOT
from tests.support.public import EXPORTS, mismatch, owners, parts

PAGE = "\n".join((ROOT / "docs" / name).read_text() for name in ("plugins.md", "library.md"))

# The types of the variables that the page uses.
VARIABLES = {
    "cluster": "ClusterView",
    "diagnosis": "Diagnosis",
    "handle": "Handle",
    "node": "NodeInfo",
    "nodes": "Nodes",
    "pod": "Pod",
    "self": "Plugin",
    "state": "CycleState",
    "status": "Status",
}


def signatures(page):
    """Each call in backticks, with the names in its table row or paragraph, and in its header."""
    for block in re.sub(r"(?ms)^```.*?^```$", "", page).split("\n\n"):
        rows = block.splitlines() if block.startswith("|") else [block.replace("\n", " ")]
        for row in rows:
            nearby = re.findall(r"`(\w+)", f"{rows[0]} {row}")
            for span in re.findall(r"`([^`]+)`", row):
                if call := re.fullmatch(r"(?:await |async def )?([\w.]+\(.*\))", span):
                    yield call[1], nearby


def faults(page):
    shown = list(signatures(page))
    # Such as `listener(old, new)`, which the reader writes.
    callbacks = {each.partition("=")[0] for text, _ in shown for each in parts(text)[1]}
    found = {}
    for text, nearby in shown:
        name, parameters = parts(text)
        owner, _, member = name.rpartition(".")
        if parameters == ["..."] or (not owner and tuple(parameters) == METHODS.get(member)):
            continue
        functions = candidates(owner.rpartition(".")[2], member, nearby)
        reasons = [mismatch(parameters, each) for each in functions]
        if not owner and member in METHODS and all(reasons):
            found[text] = f"takes {', '.join(METHODS[member])}"
        elif all(reasons) and (functions or name not in callbacks):
            found[text] = reasons[0] if reasons else "is not in the code"
    return found


def candidates(owner, member, nearby):
    """The functions that a name may mean: first those of a type that is named nearby."""

    def members(names):
        found = (getattr(owners().get(name), member, None) for name in names)
        return [each for each in found if callable(each)]

    if owner:
        return members([VARIABLES.get(owner, owner)])
    exported = [EXPORTS[member]] if member in EXPORTS else []
    return members(nearby) + exported or members(owners())


def test_every_signature_has_the_parameters_of_the_code():
    assert len(list(signatures(PAGE))) > 100
    assert faults(PAGE) == {}


@pytest.mark.parametrize(
    "text",
    [
        "`check_plugin(cls)`",
        "`Status.wait(minutes)`",
        "`nodes.weigh(resource)`",
        "`reserve(state, pod,\nnode)`",
        "| Of `Cluster` | Does |\n| `node_of(name)` | |",
        "| Of `Cache` | Does |\n| `get(kind, name)` | |",
    ],
)
def test_a_wrong_signature_is_noticed(text):
    assert len(faults(text)) == 1


def test_every_public_name_is_mentioned():
    methods = [name for name in vars(Cluster) if not name.startswith("_")]
    names = [*EXPORTS, *METHODS, *methods, *Action.__members__]
    assert [name for name in names if not re.search(rf"`(await )?{name}[`(.[]", PAGE)] == []
