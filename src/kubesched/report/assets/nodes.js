// The nodes as the run ends: all of them as one picture, and a table by node or by label.

const SKYLINE_HEIGHT = 80;
const FIRST_RESOURCE = 2;
const STATE_COLOURS = { open: "accent", added: "good", cordoned: "backoff", drained: "gated", "drain unfinished": "unschedulable", gone: "unschedulable" };

/** One column for each row, or a gap for none. With more nodes than pixels, columns overlap. */
function drawSkyline(canvas, rows, column) {
  const scale = devicePixelRatio;
  canvas.width = canvas.clientWidth * scale;
  canvas.height = SKYLINE_HEIGHT * scale;
  const context = canvas.getContext("2d");
  const pitch = canvas.width / rows.length;
  const gap = pitch > 6 * scale ? Math.min(pitch / 6, 8 * scale) : 0;
  const track = colour("track");
  const paints = Object.fromEntries(Object.entries(STATE_COLOURS).map(([state, name]) => [state, colour(name)]));
  rows.forEach((row, place) => {
    if (!row) return;
    const left = Math.round(place * pitch);
    const width = Math.max(1, Math.round((place + 1) * pitch - gap) - left);
    // An empty node keeps a sliver of its colour.
    const height = Math.max(Math.min(row[column].value, 1) * canvas.height, 2 * scale);
    context.fillStyle = track;
    context.fillRect(left, 0, width, canvas.height);
    context.fillStyle = paints[row[1].text];
    context.fillRect(left, canvas.height - height, width, height);
  });
}

/** The position of the column under the pointer. */
const columnAt = ({ offsetX, target }, columns) => Math.min(columns - 1, Math.max(0, Math.floor((offsetX / target.clientWidth) * columns)));

function skyline({ header, rows }) {
  let [column, order] = [FIRST_RESOURCE, []];
  const caption = box("div.caption");
  const under = (event) => order[columnAt(event, order.length)];
  const canvas = element("canvas", {
    style: `height:${SKYLINE_HEIGHT}px`, role: "img", "aria-label": "Utilisation per node; the table below has the values",
    onpointermove(event) {
      const row = under(event);
      if (row) caption.textContent = `${row[0].text}: ${header[column]} ${row[column].text}`;
    },
    onclick: (event) => under(event) && openPanel(under(event)[0].link),
  });
  const draw = () => drawSkyline(canvas, order, column);
  const picker = choice(header.slice(FIRST_RESOURCE), (chosen) => {
    column = FIRST_RESOURCE + chosen;
    order = rows.filter((row) => row[column].value >= 0).sort((one, other) => other[column].value - one[column].value);
    caption.textContent = `One column for each of the ${counted(order.length, "node")} with ${header[column]}, from 0 to 100% requested.`;
    draw();
  });
  new ResizeObserver(draw).observe(canvas);
  const states = [...new Set(rows.map((row) => row[1].text))];
  return [picker, canvas, box("div.between", caption, legend(states.map((state) => [`var(--${STATE_COLOURS[state]})`, state])))];
}

const byName = (rows) => rows.map((row) => [natural(row[0].text), row]).sort(([one], [other]) => (one > other) - (one < other)).map(([, row]) => row);

/** A table of the nodes, and one for each label. A group has the positions of its nodes. */
function readNodes({ resources, states, groups }) {
  const rows = groups.filter(([key]) => !key).map(([, text, , cells]) => {
    const state = states[text] ?? "open";
    return [{ text, link: ["node", text], labels: [] }, { text: state, tone: state === "drain unfinished" ? "bad" : "" }, ...cells];
  });
  const count = (value) => ({ text: number(value), value });
  const header = ["Node", "State", ...resources];
  const byLabel = new Map();
  for (const [key, text, positions, cells] of groups.filter(([key]) => key)) {
    const members = positions.map((position) => rows[position]);
    members.forEach((row) => row[0].labels.push(`${key}=${text}`));
    const closed = members.filter((row) => !["open", "added"].includes(row[1].text));
    if (!byLabel.has(key)) byLabel.set(key, { header: [key, "Nodes", "Cordoned", ...resources], align: "<>>", rows: [] });
    byLabel.get(key).rows.push([{ text: text || '""', link: ["label", `${key}=${text}`, { header, rows: members }] }, count(members.length), count(closed.length), ...cells]);
  }
  return { table: { header, rows: byName(rows) }, byLabel };
}

function nodesCard({ nodes }) {
  const view = box("div");
  const keys = [...nodes.byLabel.keys()].sort();
  let [table, text] = [null, ""];
  const list = () => table.filter((rows) => matching(rows, text, (row) => row[0].text.toLowerCase(), (row) => row[1].text === text));
  function groupBy(chosen) {
    const groups = nodes.byLabel.get(keys[chosen - 1]);
    table = dataTable(groups ? { ...groups, rows: byName(groups.rows) } : nodes.table);
    view.replaceChildren(table);
    list();
  }
  groupBy(0);
  const filter = search("Name or state", (typed) => { text = typed; list(); });
  return card("Nodes", [], skyline(nodes.table), box("div.tools", menu("Group by", ["node", ...keys], groupBy), filter), view);
}
