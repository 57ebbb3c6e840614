"""Wherever chunks end, the reader gives the same values, lines and errors."""

import json
import random

import pytest

from kubesched.manifests import json_reader, limits
from kubesched.manifests.raw_values import Unreadable

ITEMS = [
    {
        "kind": "Pod",
        "spec": {"args": ["\n        }", "é[😀\\", "{" * n] * n, "ports": [{"port": n}]},
    }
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
    "not ASCII": json.dumps(LIST, indent=1, ensure_ascii=False),
    "array": json.dumps(ITEMS, indent=2),
    "blank lines": json.dumps(ITEMS, indent=2).replace("\n  },", "\n  },\n\n"),
    "joined braces": json.dumps(ITEMS, indent=2).replace("},\n  {", "}, {"),
    "other values": json.dumps([*ITEMS, None, {}, [ITEMS[1]], *ITEMS], indent=2),
}


@pytest.fixture(autouse=True)
def short_lookahead(monkeypatch):
    monkeypatch.setattr(json_reader, "_LOOKAHEAD", 16)


def outcome(text, size):
    chunks = (text[at : at + size] for at in range(0, len(text), size))
    reader = json_reader.JsonReader(chunks, split_lists=True)
    try:
        return list(reader.values())
    except Unreadable as error:
        return str(error)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_items_and_lines(layout):
    text = LAYOUTS[layout]
    expected = outcome(text, len(text))
    assert [json.loads(value.data) for value in expected[: len(ITEMS)]] == ITEMS
    for size in range(1, len(text) + 50, 47):
        assert outcome(text, size) == expected


def test_an_item_has_the_line_of_its_opening_brace():
    text = LAYOUTS["array"]
    openings = [number for number, line in enumerate(text.split("\n"), 1) if line == "  {"]
    assert [value.line for value in outcome(text, len(text)) if value.is_item] == openings


def test_damage_gives_the_same_error():
    chance, whole = random.Random(0), LAYOUTS["array"]
    for _ in range(300):
        at = chance.choice([at for at, char in enumerate(whole) if char != " "])
        text = whole[:at] + chance.choice(["", "}", "]", ",", '"', "x"]) + whole[at + 1 :]
        assert outcome(text, chance.randint(1, len(text))) == outcome(text, len(text))


@pytest.mark.parametrize("layout", ["array", "one line", "not ASCII"])
def test_an_error_is_where_the_standard_library_finds_it(layout):
    whole = LAYOUTS[layout]
    for at in [at for at, char in enumerate(whole) if char == ":"]:
        text = f"{whole[:at]};{whole[at + 1 :]}"
        with pytest.raises(json.JSONDecodeError) as caught:
            json.loads(text)
        assert outcome(text, 50).endswith(f"{caught.value.lineno}, column {caught.value.colno}.")


def test_text_that_ends_anywhere_is_called_cut_off():
    whole = json.dumps({"a": -1.5e-9, "items": [*ITEMS[:2], True, {"b": [None, 2.5e-9]}]})
    for end in range(2, len(whole)):
        assert "cut off" in outcome(whole[:end], 7)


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
