"""Draws a summary for a terminal or a notebook: the answer first, and about one screen in all."""

from kubesched.report.summary import WARNING, Cell, Section, Summary
from kubesched.report.terminal import BAD, CAUTION, FAINT, GOOD, STRONG, Page, Span

_STYLES = {"": "", "good": GOOD, "bad": BAD, "caution": CAUTION, "faint": FAINT}
# The same in a pipe and on a terminal, so that a result does not depend on where it is read.
_HEIGHT = 32
_MOST_ROWS = 8
_MOST_WARNINGS = 3
_MOST_LINES = 4
_BAR = 20


def summary_page(summary: Summary) -> Page:
    """Lists are cut until the page fits a screen, or can be cut no more."""
    for rows in range(_MOST_ROWS, 0, -1):
        page = Page()
        for verdict in summary.verdicts:
            page.say((verdict.text, f"{STRONG} {_STYLES[verdict.tone]}"))
        page.lines += notices_page(summary).lines
        for section in summary.sections:
            _add_section(page, section, max(rows, section.least))
        if len(page.lines) <= _HEIGHT:
            break
    return page


def notices_page(summary: Summary) -> Page:
    """What stands under the verdict."""
    page = Page()
    shown = sum(each.lead != WARNING for each in summary.notices) + _MOST_WARNINGS
    for each in summary.notices[:shown]:
        page.say((f"{each.lead} ", CAUTION), each.text, limit=_MOST_LINES)
    if (more := len(summary.notices) - shown) > 0:
        page.say((f"... and {more:,} more warning(s); -o json has them all.", FAINT))
    for remark in summary.remarks:
        page.say(remark)
    if summary.tried:
        page.say((f"Tried: {'; '.join(summary.tried)}", FAINT))
    return page


def _add_section(page: Page, section: Section, rows: int) -> None:
    page.heading(section.title, (section.subtitle and f", {section.subtitle}", FAINT))
    width = max((len(each.lead) for each in section.entries[:rows]), default=0)
    for entry in section.entries[:rows]:
        lead = entry.lead and f"{entry.lead:>{width}}  "
        page.say((entry.text, _STYLES[entry.tone]), indent=2, lead=lead, limit=_MOST_LINES)
        for detail in entry.details:
            page.say(detail, indent=2 + len(lead), limit=_MOST_LINES)
    if table := section.table:
        cells = [list(map(_span, row)) for row in table.rows[:rows]]
        page.table(cells, header=table.header, align=table.align, indent=2)
    if (left := len(table.rows if table else section.entries) - rows) > 0:
        page.say((f"and {left:,} more; see --report or -o json", FAINT), indent=2)
    if section.notes:
        page.gap()
        page.say((" ".join(section.notes), FAINT))


def _span(cell: Cell) -> Span:
    if cell.bar is None:
        return cell.text, _STYLES[cell.tone]
    return f"{('#' * min(round(cell.bar * _BAR), _BAR)).ljust(_BAR, '.')} {cell.text:>4}"
