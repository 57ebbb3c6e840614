"use strict";
// Elements and number formats. Text only ever enters the page as a text node.

const PAGE_ROWS = 15;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

/** `selector` is a tag with optional classes, such as "td.number". */
function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  return fill(node, attributes, children);
}

const box = (selector, ...children) => element(selector, {}, ...children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const card = (title, tools, ...body) => box("section.card", box("header", box("h2", title), ...tools), ...body);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const legend = (entries) =>
  box("div.legend", entries.map(([paint, label]) => box("span", element("i", { style: `background:${paint}` }), label)));

const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(share * 100)}%`;

function duration(seconds) {
  if (seconds < 60) return `${number(seconds)}s`;
  const whole = Math.round(seconds);
  const units = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
  const index = units.findIndex(([, size]) => whole >= size);
  const [[large, size], [small, step]] = units.slice(index);
  const rest = Math.floor((whole % size) / step);
  return `${Math.floor(whole / size)}${large}${rest ? rest + small : ""}`;
}

function amount(resource, value) {
  if (resource.name === "cpu") return number(value / 1000);
  const power = resource.bytes && value ? Math.min(Math.floor(Math.log2(value) / 10), 5) : 0;
  return number(value / 1024 ** power) + ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power];
}

function bar(share, kind = "") {
  return box(`div.bar.${kind}`, element("i", { style: `width:${Math.min(share, 1) * 100}%` }));
}

/** Buttons of which one is pressed. `pick` is called with the first at once. */
function choice(labels, pick, first = 0) {
  const buttons = labels.map((label, index) => element("button", { onclick: () => press(index) }, label));
  function press(chosen) {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    pick(chosen);
  }
  press(first);
  return Object.assign(box("div.choice", buttons), { press });
}

function search(label, changed) {
  return element("input", { type: "search", placeholder: label, "aria-label": label, oninput: changed });
}

/** A table that holds only one page of its items, however many there are. */
function pagedTable(selector, head, row, rows = PAGE_ROWS) {
  const body = box("tbody");
  const pager = box("div.pager");
  function show(items, start = 0) {
    const end = Math.min(start + rows, items.length);
    const step = (label, to, possible) =>
      Object.assign(element("button", { onclick: () => show(items, to) }, label), { disabled: !possible });
    body.replaceChildren(...items.slice(start, end).map(row));
    pager.replaceChildren();
    if (!items.length) pager.append(box("span.faint", "Nothing matches."));
    if (items.length > rows) {
      const range = box("span.faint", `${number(start + 1)}–${number(end)} of ${number(items.length)}`);
      pager.append(range, step("Previous", start - rows, start > 0), step("Next", end, end < items.length));
    }
  }
  const table = box(selector, box("thead", box("tr", head)), body);
  return Object.assign(box("div", box("div.wide", table), pager), { show });
}
