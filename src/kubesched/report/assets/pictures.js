// The nodes before and after a plan: two pictures in which a node keeps its place, and a table.

const NO_CELL = { text: "", value: 0 };

/** For each node that is in either: its name, its state at the end, and its two cells. */
function changedNodes({ before, after }, resource) {
  const [old, now] = [before, after].map((nodes) => {
    const { header, rows } = readNodes(nodes).table;
    const column = header.indexOf(resource);
    return new Map(rows.map((row) => [row[0].text, { state: row[1], cell: row[column] ?? NO_CELL }]));
  });
  return [...new Set([...old.keys(), ...now.keys()])].map((name) => {
    const [was, is] = [old.get(name), now.get(name)];
    const state = !is ? { text: "gone", tone: "bad" } : was ? is.state : { text: "added", tone: "good" };
    return { name, state, was, is };
  });
}

function pictureView(picture, resource) {
  const share = (side) => side?.cell.value ?? -2;
  const nodes = changedNodes(picture, resource).sort((one, other) => share(other.was) - share(one.was) || share(other.is) - share(one.is));
  const caption = box("div.caption", `One column for each node, in the same place in both, from 0 to 100% of its ${resource} requested.`);
  const describe = ({ name, state, was, is }) => `${name}: ${was?.cell.text ?? "not there"} before; ${is?.cell.text ?? state.text} after`;
  function side(title, rows) {
    const canvas = element("canvas", {
      style: `height:${SKYLINE_HEIGHT}px;cursor:default`, role: "img", "aria-label": `${title}: utilisation per node; the table below has the values`,
      onpointermove: (event) => nodes.length && (caption.textContent = describe(nodes[columnAt(event, nodes.length)])),
    });
    new ResizeObserver(() => drawSkyline(canvas, rows, FIRST_RESOURCE)).observe(canvas);
    return [box("h3", title), canvas];
  }
  const heading = (word, key) => `${word}: ${counted(nodes.filter((node) => node[key]).length, "node")}`;
  // A node that goes has that colour in both pictures, so that its load can be seen.
  const before = nodes.map(({ name, state, was, is }) => was && [name, is ? was.state : state, was.cell]);
  const after = nodes.map(({ name, state, is }) => [name, state, is?.cell ?? NO_CELL]);
  const states = [...new Set(nodes.map((node) => node.state.text))];
  const changedFirst = nodes.toSorted((one, other) => (one.state.text === "open") - (other.state.text === "open"));
  const rows = changedFirst.map(({ name, state, was, is }) => [{ text: name }, state, was?.cell ?? NO_CELL, is?.cell ?? NO_CELL]);
  return [
    ...side(heading("Before", "was"), before), ...side(heading("After", "is"), after),
    box("div.between", caption, legend(states.map((state) => [`var(--${STATE_COLOURS[state]})`, state]))),
    dataTable({ header: ["Node", "State", "Before", "After"], rows }, { size: 5 }),
  ];
}

function picturesCard(pictures) {
  const [view, tools] = [box("div"), box("div")];
  function pick(index) {
    const picture = pictures[index];
    const resources = [...new Set([...picture.before.resources, ...picture.after.resources])];
    tools.replaceChildren(choice(resources, (chosen) => view.replaceChildren(...pictureView(picture, resources[chosen]))));
  }
  pick(0);
  const titles = pictures.map((each) => each.title);
  return card("Nodes before and after", [titles.length > 1 ? menu("Show", titles, pick) : box("span.faint", titles[0])], tools, view);
}
