"""What a real terminal of 80 by 24 is sent."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from kubesched.report.terminal import Page, some, span_of_time
from kubesched.testing import node, pod

SHOP = Path(__file__).parents[2] / "examples" / "shop"
STYLE = re.compile(r"\x1b\[[0-9;]*m")


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "80", "LINES": "24", "HOME": os.environ["HOME"]} | env
    command = [sys.executable, "-m", "kubesched", "explain", *map(str, arguments)]
    sent = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                sent += chunk
    os.close(ours)
    assert process.returncode == 0, sent
    return sent.decode().replace("\r\n", "\n")


def write(path, objects):
    path.write_text("\n".join(json.dumps(each.raw) for each in objects))
    return path


def test_colour_adds_nothing_but_emphasis():
    coloured = on_a_terminal("-f", SHOP, "search")
    plain = on_a_terminal("-f", SHOP, "search", NO_COLOR="1")

    assert "\x1b[31m" in coloured
    assert not re.search(r"\x1b\[[0-9;]*3[0-7]m", plain)
    assert STYLE.sub("", coloured) == STYLE.sub("", plain)


def test_5000_nodes_fit_one_screen(tmp_path):
    nodes = [
        node(
            f"ip-10-0-{n // 250}-{n % 250}.eu-west-1.compute.internal",
            cpu=f"{2000 + n % 997}m",
            memory=f"{4 + n % 9}Gi",
            taints=[f"tenant=t{n}"] if n % 2 else [],
            spec={"unschedulable": n % 7 == 0},
        )
        for n in range(5000)
    ]
    path = write(tmp_path / "large.json", [*nodes, pod("p", cpu=3, memory="8Gi")])

    lines = STYLE.sub("", on_a_terminal("-f", path)).splitlines()

    assert lines[:2] == [
        "default/p would stay Pending: none of the 5,000 nodes can take it.",
        "It would fit if you lower its cpu request from 3 to 2996m.",
    ]
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80


def test_users_text_stays_text(tmp_path):
    hostile = "[red]x[/red] :smile: \x1b[2J\x1b]0;title\x07 \u202e"
    condition = {"type": "PodScheduled", "status": "False", "message": hostile}
    status = {"phase": "Pending", "conditions": [condition]}
    objects = [node("a"), pod("p", node_selector={"k": hostile}, status=status)]

    shown = STYLE.sub("", on_a_terminal("-f", write(tmp_path / "odd.json", objects)))

    assert r"[red]x[/red] :smile: \x1b[2J\x1b]0;title\x07 \u202e" in shown
    assert shown.replace("\n", "").isprintable()


def test_kubectl_finds_the_plugin(binaries):
    env = {"PATH": str(Path(sys.executable).parent), "HOME": os.environ["HOME"]}
    command = [Path(binaries) / "kubectl", "explain-scheduling", "-f", SHOP]

    found = subprocess.run([*command, "search"], env=env, capture_output=True, text=True)
    missing = subprocess.run([*command, "other"], env=env, capture_output=True, text=True)

    assert found.stdout.startswith("shop/search is Pending")
    assert (missing.returncode, missing.stderr[:22]) == (2, "error: there is no Pod")


def test_paragraphs_hang_and_tables_align():
    page = Page(width=30)
    page.say("one two three four five six seven", indent=2, lead="- ")
    page.table([("a", "10"), ("\u6f22\u5b57", "7")], header=["name", "n"], align="<>")

    assert str(page).splitlines() == [
        "  - one two three four five",
        "    six seven",
        "name   n",
        "a     10",
        "\u6f22\u5b57   7",
    ]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (some(["a"]), "a"),
        (some(list("abc")), "a, b and c"),
        (some(["a"] * 5000, 1), "a and 4,999 more"),
        (span_of_time(0.2), "0s"),
        (span_of_time(200), "3m20s"),
        (span_of_time(86400 + 61), "1d"),
    ],
)
def test_words(words, expected):
    assert words == expected
