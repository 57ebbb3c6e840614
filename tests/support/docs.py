"""Runs a page of the manual as its reader would.

A block that opens with ```LANGUAGE title="NAME" is saved as that file. In a ```console block,
each line that starts with "$ " is run, and must print the lines below it, where a line of
"..." stands for any lines and "..." inside a line for any text.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

_BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each as its language, its title or "", and its text."""
    return _BLOCK.findall(page.read_text())


def commands(text):
    """Each with the output that is shown for it."""
    for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, shown = re.match(r"((?:.*\\\n)*.*)\n((?s:.*))", entry).groups()
        yield command, shown


def matches(shown, printed):
    pattern = "".join(
        r"(?:.*\n)*?"
        if line.strip() == "..."
        else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in _lines(shown)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in _lines(printed))) is not None


def follow(page, folder):
    """Returns how many commands were run."""
    for name in ("examples", "deploy"):
        shutil.copytree(ROOT / name, folder / name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "COLUMNS": "80", "PYTHONUNBUFFERED": "1"}
    count = 0
    for language, title, text in blocks(page):
        if title:
            (folder / title).write_text(text)
        for command, shown in commands(text) if language == "console" else ():
            printed = subprocess.run(
                ["bash", "-c", f"exec 2>&1; {command}"],
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                text=True,
            ).stdout
            assert matches(shown, printed), f"{page.name}: $ {command}\nprinted:\n{printed}"
            count += 1
    return count


def _lines(text):
    return [line.rstrip() for line in text.strip("\n").splitlines()]
