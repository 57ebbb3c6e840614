"""Paragraphs and tables for a terminal. Whatever text goes in stays text.

Colour only adds emphasis, so a page says the same in a pipe or with NO_COLOR set.
"""

import io
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from math import inf

from rich.console import Console
from rich.text import Text

GOOD, BAD, CAUTION, STRONG, FAINT = "green", "red", "yellow", "bold", "dim"

Span = str | tuple[str, str] | Text
"""Text, or text with a style."""

# Control characters move the cursor or reorder a line, and lone surrogates cannot be written.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_WIDTH = 110
_MIN_TEXT_WIDTH = 20
_GAP = "  "


def printable(raw: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), raw)


def text(*spans: Span) -> Text:
    joined = Text()
    for span in spans:
        if isinstance(span, Text):
            joined.append_text(span)
        elif isinstance(span, str):
            joined.append(printable(span))
        else:
            joined.append(printable(span[0]), span[1])
    return joined


def console(*, stderr: bool = False) -> Console:
    """One that reads no markup or emoji codes."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


class Page:
    """Collects lines, wrapped to the terminal's width and with no trailing spaces."""

    def __init__(self, width: int | None = None) -> None:
        self._console = console()
        self.width = width or min(self._console.width, _MAX_WIDTH)
        self.lines: list[Text] = []
        self._first_paragraph = 0
        """How many lines it takes."""

    def say(self, *spans: Span, indent: int = 0, lead: Span = "", limit: int | None = None) -> None:
        """A paragraph that hangs beside `lead`, cut off after `limit` lines."""
        first = text(" " * indent, lead)
        width = max(self.width - first.cell_len, _MIN_TEXT_WIDTH)
        body = text(*spans)
        wrapped = [body] if body.cell_len <= width else list(body.wrap(self._console, width))
        if limit is not None and len(wrapped) > limit:
            del wrapped[limit:]
            wrapped[-1].rstrip()
            wrapped[-1].truncate(width - 4, overflow="crop")
            wrapped[-1].append(" ...")
        for index, line in enumerate(wrapped):
            self.verbatim(" " * first.cell_len if index else first, line)
        self._first_paragraph = self._first_paragraph or len(self.lines)

    def verbatim(self, *spans: Span) -> None:
        """One line that is never wrapped, such as a command to copy."""
        line = text(*spans)
        line.rstrip()
        self.lines.append(line)

    def extend(self, other: "Page") -> None:
        if other.lines:
            self.gap()
            self._first_paragraph = self._first_paragraph or other._first_paragraph
            self.lines += other.lines

    def insert_under_first(self, other: "Page") -> None:
        self.lines[self._first_paragraph : self._first_paragraph] = other.lines

    def split(self) -> tuple[str, "Page"]:
        """The first paragraph as one line, and the rest."""
        rest = Page(self.width)
        rest.lines = self.lines[self._first_paragraph :]
        return " ".join(line.plain.strip() for line in self.lines[: self._first_paragraph]), rest

    def gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append(Text())

    def heading(self, title: str, *more: Span) -> None:
        self.gap()
        self.say((title, STRONG), *more)

    def table(
        self,
        rows: Iterable[Sequence[Span]],
        *,
        header: Sequence[str] = (),
        align: str = "",
        indent: int = 0,
    ) -> None:
        """`align` has "<" or ">" for each column. A last column that is on the left wraps."""
        cells = [[text(cell) for cell in row] for row in rows]
        if header:
            cells.insert(0, [text((title, FAINT)) for title in header])
        widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
        align = align.ljust(len(widths), "<")
        for row in cells:
            padded = []
            for cell, width, side in zip(row, widths, align, strict=False):
                fill = " " * (width - cell.cell_len)
                padded.append(text(fill, cell, _GAP) if side == ">" else text(cell, fill, _GAP))
            if align[len(row) - 1] == ">":
                self.verbatim(" " * indent, *padded)
            else:
                self.say(row[-1], indent=indent, lead=text(*padded[:-1]))

    def print(self) -> None:
        """To standard output."""
        if self.lines:
            self._console.print(Text("\n").join(self.lines), soft_wrap=True)

    def html(self) -> str:
        """With its colours, for a notebook."""
        recorder = Console(file=io.StringIO(), record=True, force_jupyter=False)
        recorder.print(Text("\n").join(self.lines), soft_wrap=True)
        return recorder.export_html(inline_styles=True, code_format="<pre>{code}</pre>")

    def __str__(self) -> str:
        return "".join(f"{line.plain}\n" for line in self.lines)


def counted(number: int, noun: str, plural: str = "") -> str:
    """Such as "1 node" or "5,000 nodes"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(names: Sequence[str], limit: int = 3, *, space: float = inf) -> str:
    """Such as "a, b and c" or "a, b, c and 4,997 more". Fewer are named to fit the space."""
    shown = list(names[:limit])
    if len(names) > limit:
        shown.append(f"{len(names) - limit:,} more")
    listed = " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))
    return some(names, limit - 1, space=space) if limit > 1 and len(listed) > space else listed


def span_of_time(seconds: float) -> str:
    """In the two largest units, as kubectl writes ages: "45s", "3m20s", "2d5h"."""
    left = max(0, round(seconds))
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"


def age(time: datetime) -> str:
    return span_of_time(datetime.now(UTC).timestamp() - time.timestamp())
