"use strict";
// Elements. Text only ever enters the page as a text node, and figures come written out.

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
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const status = (selector, ...text) => element(selector, { role: "status" }, ...text);

/** A button that opens the panel of a node, workload, budget, cause or pod. */
const link = (text, target) => element("button.link", { onclick: () => openPanel(target) }, text);

function bar(share) {
  return box(`div.bar.${share > 1 ? "over" : ""}`, element("i", { style: `width:${Math.min(share, 1) * 100}%` }));
}

/** Buttons of which one is pressed. `pick` is called with the first at once. */
function choice(labels, pick, first = 0) {
  const buttons = labels.map((label, index) => element("button", { onclick: () => press(index) }, label));
  function press(chosen) {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    pick(chosen);
  }
  press(first);
  return box("div.choice", buttons);
}

function search(label, changed) {
  const oninput = (event) => changed(event.target.value.trim().toLowerCase());
  return element("input", { type: "search", placeholder: label, "aria-label": label, oninput });
}

function menu(label, options, changed) {
  const onchange = (event) => changed(event.target.selectedIndex);
  return box("label", `${label} `, element("select", { onchange }, options.map((each) => box("option", each))));
}

function facts(pairs) {
  return box("dl", pairs.filter(([, value]) => value).flatMap(([name, value]) => [box("dt", name), box("dd", value)]));
}
