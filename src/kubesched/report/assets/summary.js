// Draws a summary, which the terminal and Markdown draw too.

const MARKS = { good: "✓", bad: "✗", caution: "!" };
const ENTRIES_LISTED = 6;

function verdictView({ text, tone = "" }, tag) {
  const mark = tone && element("span.mark", { "aria-hidden": true }, MARKS[tone]);
  return box(`div.verdict.${tone}`, mark, box(`${tag}.${text.length > 120 ? "long" : ""}`, text));
}

function entryView({ text, lead, tone = "", details = [], link: target, table }) {
  const more = table && box("details", box("summary", `By ${table.header[0].toLowerCase()} (${number(table.rows.length)})`));
  more?.addEventListener("toggle", () => more.append(dataTable(table)), { once: true });
  return box("li", lead && box(`b.lead.${tone}`, `${lead.trim()} `),
    box("div", box(`p.${table ? "cause" : ""}`, target ? link(text, target) : text), details.map((each) => box("p", each)), more));
}

function entryList(entries) {
  const list = box("ul.entries");
  const pages = pager(list, entryView, ENTRIES_LISTED);
  pages.show(entries);
  return box("div", list, pages);
}

function sectionCard({ title, subtitle, entries, table, notes, least }) {
  const body = table ? dataTable(table, { size: Math.max(least, PAGE_ROWS) }) : entryList(entries);
  const section = card(title, [subtitle && box("span.faint.subtitle", subtitle)], body, notes.map((each) => box("p.caption", each)));
  section.classList.toggle("half", !entries.some((entry) => entry.table) && !notes.length && !(table?.header.length > 4));
  return section;
}

function summaryHead({ tried, verdicts, notices, remarks }, tag) {
  return box("div.head",
    tried.length > 0 && box("p.tried.faint", `Tried: ${tried.join("; ")}`),
    verdicts.map((verdict) => verdictView(verdict, tag)),
    notices.length > 0 && box("div.notices", entryList(notices)),
    remarks.map((each) => box("p", each)));
}

const sectionNamed = (summary, title) => summary.sections.find((section) => section.title === title);
const summarySections = (summary) => box("div.sections", summary.sections.map(sectionCard));
