// Tables and lists that sort and filter, and that hold one page of rows however many there are.

const PAGE_ROWS = 10;

/** Puts node-2 before node-10. */
const natural = (text) => text.replace(/\d+/g, (digits) => digits.padStart(12, "0"));

/** The items that `mentions` accepts; first those with that very name, namespace aside. */
function matching(items, text, nameOf, mentions = () => false) {
  if (!text) return items;
  const [exact, others, ending] = [[], [], `/${text}`];
  for (const item of items) {
    const name = nameOf(item);
    if (name.includes(text)) (name === text || name.endsWith(ending) ? exact : others).push(item);
    else if (mentions(item)) others.push(item);
  }
  return exact.concat(others);
}

/** The buttons stay in the page as it turns, so the focus does too. */
function pager(body, draw, size = PAGE_ROWS) {
  let [items, start] = [[], 0];
  const range = status("span.faint");
  const step = (label, by) => element("button", { onclick: (event) => turn(by, event.target) }, label);
  const [previous, next] = [step("Previous", -size), step("Next", size)];
  function turn(by, button) {
    if (start + by >= 0 && start + by < items.length) show(items, start + by);
    button.scrollIntoView({ block: "nearest" });
  }
  function show(shown, from = 0) {
    [items, start] = [shown, from];
    const end = Math.min(start + size, items.length);
    const many = items.length > size;
    body.replaceChildren(...items.slice(start, end).map(draw));
    range.textContent = many ? `${number(start + 1)}–${number(end)} of ${number(items.length)}` : items.length ? "" : "Nothing matches.";
    previous.hidden = next.hidden = !many;
    previous.setAttribute("aria-disabled", start === 0);
    next.setAttribute("aria-disabled", end === items.length);
  }
  return Object.assign(box("div.pager", range, previous, next), { show });
}

/** `cellOf` gives a row's cell in a column, in the form of the summary's cells. */
function dataTable({ header, align = "", rows }, { cellOf = (row, column) => row[column], size } = {}) {
  let [sorted, narrow] = [rows, (all) => all];
  const side = (column) => (align[column] === ">" ? "number" : "");
  const draw = (row) => box("tr", header.map((title, column) => {
    const cell = cellOf(row, column);
    const content = cell.link ? link(cell.text, cell.link) : cell.text;
    return element(`td.${side(column)}.${cell.tone ?? ""}`, { "data-label": title }, content, cell.bar !== undefined && bar(cell.bar));
  }));
  const heads = header.map((title, column) =>
    element(`th.${side(column)}`, { scope: "col" }, element("button", { onclick: () => sortBy(column) }, title)));
  function sortBy(column) {
    const sign = heads[column].getAttribute("aria-sort") === "ascending" ? -1 : 1;
    heads.forEach((head) => head.removeAttribute("aria-sort"));
    heads[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keyed = rows.map((row) => {
      const cell = cellOf(row, column);
      return [cell.value ?? natural(cell.text), row];
    });
    sorted = keyed.sort(([one], [other]) => sign * ((one > other) - (one < other))).map(([, row]) => row);
    pages.show(narrow(sorted));
  }
  function filter(by) {
    narrow = by;
    pages.show(narrow(sorted));
  }
  const body = box("tbody");
  const pages = pager(body, draw, size);
  pages.show(rows);
  const table = box(`table.${header.length > 3 ? "stacks" : ""}`, box("thead", box("tr", heads)), body);
  return Object.assign(box("div", table, pages), { filter });
}
