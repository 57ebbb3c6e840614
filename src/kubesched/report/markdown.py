"""Draws a summary as a comment for a pull request. Whatever text goes in stays text.

GitHub finds mentions, links and emoji even in escaped text, so odd words go into code spans.
"""

import re
from collections.abc import Iterator, Sequence

from kubesched.report.summary import Entry, Section, Summary
from kubesched.report.terminal import printable

_MOST_BYTES = 65_000
# Rows of each list and characters of each text, tried in turn until the comment is short enough.
_LIMITS = ((25, 2000), (12, 1000), (6, 500), (3, 200), (1, 50))
_LINES_PER_ROW = 20
_MARKS = {"good": "✅ ", "bad": "❌ ", "caution": "⚠️ "}
# A command in backticks counts as one word.
_WORD = re.compile(r"(\(?)(`[\w -]+`|\S+?)([),.:;]*)(?!\S)")
_PLAIN = re.compile(
    r"->|<1%|`[\w -]+`|(?!www\.|GH-)[A-Za-z0-9][-A-Za-z0-9,.%']*(\(s)?", re.IGNORECASE
)
_LIST_MARKER = re.compile(r"^([0-9]+)([.)])(?!\S)")


def markdown(summary: Summary, verbatim: Sequence[str] = ()) -> str:
    """`verbatim` has lines that were laid out for a terminal, and come last."""
    for limits in _LIMITS:
        text = "\n\n".join(filter(None, _Writer(*limits).blocks(summary, verbatim))) + "\n"
        if len(text.encode()) <= _MOST_BYTES:
            break
    return text


class _Writer:
    def __init__(self, rows: int, length: int) -> None:
        self._rows, self._length = rows, length

    def blocks(self, summary: Summary, verbatim: Sequence[str]) -> Iterator[str]:
        yield f"Tried: {self._text('; '.join(summary.tried))}"
        for verdict in summary.verdicts[: self._rows]:
            yield f"### {_MARKS.get(verdict.tone, '')}{self._text(verdict.text)}"
        yield _more(len(summary.verdicts) - self._rows)
        yield from self._list(summary.notices)
        yield from map(self._text, summary.remarks)
        for section in summary.sections:
            yield from self._section(section)
        if shown := "\n".join(map(self._cut, verbatim[: self._rows * _LINES_PER_ROW])).strip("\n"):
            fence = _fence(shown, 3)
            yield f"{fence}text\n{shown}\n{fence}"
            yield _more(len(verbatim) - self._rows * _LINES_PER_ROW)

    def _section(self, section: Section) -> Iterator[str]:
        yield f"#### {self._text(', '.join(filter(None, (section.title, section.subtitle))))}"
        yield from self._list(section.entries)
        if table := section.table:
            texts = [table.header, *([c.text for c in row] for row in table.rows[: self._rows])]
            rows = [[self._text(each).replace("|", r"\|") for each in row] for row in texts]
            rows.insert(1, ["--:" if side == ">" else "---" for side in table.align])
            yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
            yield _more(len(table.rows) - self._rows)
        yield self._text(" ".join(section.notes))

    def _list(self, entries: Sequence[Entry]) -> Iterator[str]:
        lines = []
        for entry in entries[: self._rows]:
            lead = entry.lead and f"**{self._text(entry.lead)}** "
            lines.append(f"- {lead}{self._text(entry.text)}")
            lines += (f"  - {self._text(detail)}" for detail in entry.details)
        yield "\n".join(lines)
        yield _more(len(entries) - self._rows)

    def _cut(self, raw: str) -> str:
        return printable(raw[: self._length]) + "..." * (len(raw) > self._length)

    def _text(self, raw: str) -> str:
        return _LIST_MARKER.sub(r"\1\\\2", _WORD.sub(_word, self._cut(raw.strip(" "))))


def _word(match: re.Match[str]) -> str:
    before, word, after = match.groups()
    if _PLAIN.fullmatch(word):
        return match[0]
    fence, space = _fence(word, 1), " " * ("`" in word)
    return f"{before}{fence}{space}{word}{space}{fence}{after}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _more(left: int) -> str:
    return f"and {left:,} more; see `--report` or `-o json`" if left > 0 else ""
