// Utilisation per node: all of them as one picture, and a table.

const NODES_LISTED = 8;
const SKYLINE_HEIGHT = 110;

const shareOf = (resource, index) =>
  resource.allocatable[index] ? resource.requested[index] / resource.allocatable[index] : 0;

/** One column for each node, the fullest first. With more nodes than pixels, columns overlap. */
function drawSkyline(canvas, nodes, resource, order) {
  const scale = devicePixelRatio;
  canvas.width = canvas.clientWidth * scale;
  canvas.height = SKYLINE_HEIGHT * scale;
  const context = canvas.getContext("2d");
  const pitch = canvas.width / order.length;
  const gap = pitch > 6 * scale ? Math.min(pitch / 6, 8 * scale) : 0;
  const [track, open, added, closed] = ["track", "accent", "good", "backoff"].map(colour);
  order.forEach((index, place) => {
    const left = Math.round(place * pitch);
    const width = Math.max(1, Math.round((place + 1) * pitch - gap) - left);
    // An empty node keeps a sliver of its colour.
    const height = Math.max(Math.min(shareOf(resource, index), 1) * canvas.height, 2 * scale);
    context.fillStyle = track;
    context.fillRect(left, 0, width, canvas.height);
    context.fillStyle = !nodes.open[index] ? closed : nodes.notes[index] === "added" ? added : open;
    context.fillRect(left, canvas.height - height, width, height);
  });
}

function usageCell(resource, index) {
  if (!resource.allocatable[index]) return box("td.faint", "none");
  const share = shareOf(resource, index);
  const amounts = `${amount(resource, resource.requested[index])} of ${amount(resource, resource.allocatable[index])}`;
  return box("td", box("div.amounts", percent(share), box("span.faint", amounts)), bar(share, share > 1 ? "bad" : ""));
}

function nodesCard(nodes, showPodsOn) {
  const { names, resources } = nodes;
  let resource = resources[0];
  let order = [];
  const note = (index) => nodes.notes[index] || (nodes.open[index] ? "" : "cordoned");
  const row = (index) => box("tr",
    box("td.text",
      element("button.link", { onclick: () => showPodsOn(names[index]) }, names[index]),
      box("span.faint", ` ${note(index)}`)),
    resources.map((each) => usageCell(each, index)));
  const head = ["Node", ...resources.map((each) => each.name)].map((title) => box("th", title));
  const table = pagedTable("table.even", head, row, NODES_LISTED);
  const caption = box("div.caption");
  const filter = search("Find a node", list);

  function under(event) {
    return order[Math.min(order.length - 1, Math.max(0, Math.floor((event.offsetX / canvas.clientWidth) * order.length)))];
  }
  function describe(event) {
    const index = under(event);
    if (index !== undefined) caption.textContent = `${names[index]}: ${percent(shareOf(resource, index))} of its ${resource.name} is requested.`;
  }
  function find(event) {
    filter.value = names[under(event)] ?? "";
    list();
  }
  function list() {
    const text = filter.value.trim().toLowerCase();
    table.show(order.filter((index) => `${names[index]} ${note(index)}`.toLowerCase().includes(text)));
  }
  function sortBy(chosen) {
    resource = resources[chosen];
    order = names.map((_, index) => index).filter((index) => resource.allocatable[index]);
    order.sort((one, other) => shareOf(resource, other) - shareOf(resource, one));
    caption.textContent = `One column for each of the ${counted(order.length, "node")} with ${resource.name}, from 0 to 100% requested, as the run ends.`;
    draw();
    list();
  }
  const draw = () => drawSkyline(canvas, nodes, resource, order);
  const canvas = element("canvas", {
    style: `height:${SKYLINE_HEIGHT}px`, role: "img", "aria-label": "Utilisation per node", onpointermove: describe, onclick: find,
  });
  new ResizeObserver(draw).observe(canvas);
  const keys = [
    nodes.notes.includes("added") && ["var(--good)", "added"],
    nodes.open.includes(false) && ["var(--backoff)", "cordoned or drained"],
  ].filter(Boolean);
  const tools = [choice(resources.map((each) => each.name), sortBy), filter];
  return card("Utilisation per node", tools, canvas, box("div.amounts", caption, legend(keys)), table);
}
