"""Items that are split many at a time must come out as those that are split one by one."""

import json
import random

import pytest

from kubesched.manifests import limits
from kubesched.manifests.json_reader import read_json
from kubesched.manifests.pieces import Unreadable

ITEMS = [
    {"kind": "Pod", "spec": {"args": ["\n        }", "é"] * n, "ports": [{"port": n}]}}
    for n in range(6)
]
LIST = {"items": ITEMS, "kind": "List", "metadata": {"extra": {"deep": 1}}}
INDENTED = json.dumps(LIST, indent=4)
LAYOUTS = {
    "kubectl": INDENTED,
    "two lists": f"{INDENTED}\n{INDENTED}",
    "CRLF": INDENTED.replace("\n", "\r\n"),
    "tabs": json.dumps(LIST, indent="\t"),
    "no margin": json.dumps(LIST, indent=0),
    "one line": json.dumps(LIST),
    "array": json.dumps(ITEMS, indent=2),
    "blank lines": json.dumps(ITEMS, indent=2).replace("\n  },", "\n  },\n\n"),
    "joined braces": json.dumps(ITEMS, indent=2).replace("},\n  {", "}, {"),
    "other values": json.dumps([*ITEMS, None, {}, [ITEMS[1]], *ITEMS], indent=2),
}


def outcome(text, size):
    data = text.encode()
    chunks = (data[at : at + size] for at in range(0, len(data), size))
    try:
        return list(read_json(chunks, split_lists=True))
    except Unreadable as error:
        return str(error)


def one_by_one(text, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("kubesched.manifests.json_reader._Scanner.indented_items", lambda _: [])
        return outcome(text, len(text))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_items_and_lines(layout, monkeypatch):
    text = LAYOUTS[layout]
    expected = one_by_one(text, monkeypatch)
    assert [json.loads(piece.data) for piece in expected[: len(ITEMS)]] == ITEMS
    for size in range(1, len(text) + 50, 47):
        assert outcome(text, size) == expected


def test_an_item_has_the_line_of_its_opening_brace():
    text = LAYOUTS["array"]
    openings = [number for number, line in enumerate(text.split("\n"), 1) if line == "  {"]
    assert [piece.line for piece in outcome(text, len(text)) if piece.is_item] == openings


def test_damage_gives_the_same_error(monkeypatch):
    chance, whole = random.Random(0), LAYOUTS["array"]
    for _ in range(300):
        at = chance.choice([at for at, char in enumerate(whole) if char != " "])
        text = whole[:at] + chance.choice(["", "}", "]", ",", '"', "x"]) + whole[at + 1 :]
        assert outcome(text, len(text)) == one_by_one(text, monkeypatch)


@pytest.mark.parametrize(
    ("value", "problem"),
    [("[" * 201 + "]" * 201, "nested deeper"), (f'"{"x" * 2000}"', "larger than the limit")],
)
def test_the_limits_hold_for_each_item(value, problem, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OBJECT_BYTES", 1000)
    text = f'[\n  {{\n  }},\n  {{\n    "a": {value}\n  }}\n]'
    error = outcome(text, len(text))
    assert error.startswith("line 4: ")
    assert problem in error
