// The list of pods, and each pod's history and scores.

const POD_TEXTS = ["state", "owner", "node", "cause", "message", "requests", "labels", "annotations"];
const STATES = ["pending", "unknown", "lost", "preempted", "drained", "placed", "retired", "deleted"];

function readPods(run) {
  const pods = run.pods.map((row) => {
    const [attempts, waited, arrived, omitted, history, scores] = row.slice(POD_TEXTS.length + 1);
    const pod = { name: row[0], attempts, waited, arrived, omitted, history, scores };
    POD_TEXTS.forEach((key, index) => { pod[key] = run.strings[row[index + 1]]; });
    return pod;
  });
  return STATES.flatMap((state) => pods.filter((pod) => pod.state === state));
}

function historyTable(pod, strings) {
  const row = (time, what, detail) => box("tr", box("td.number.faint", time), box("td.text", box("b", what), ` ${detail}`));
  let lastRejection = null;
  const rows = pod.history.map(([time, what, detail]) => {
    const again = strings[what] === "rejected" && detail === lastRejection;
    if (strings[what] === "rejected") lastRejection = detail;
    return row(duration(time), strings[what], again ? "for the same reasons" : strings[detail]);
  });
  const first = pod.arrived === null ? row("0s", "running on", pod.node) : row(duration(pod.arrived), "arrived", "");
  const gap = pod.omitted > 0 && row("", "…", `${number(pod.omitted)} earlier entries are left out`);
  return box("table", element("col", { style: "width:5em" }), box("tbody", first, gap, rows));
}

function scoreTable(pod, strings) {
  if (!pod.scores) {
    const lone = pod.node && pod.arrived !== null;
    return [box("p.faint", lone ? "Only one node was feasible, or it had been nominated, so none was scored." : "No node was scored.")];
  }
  const [plugins, feasible, tied, decidedBy, means, best] = pod.scores;
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const row = (title, values, mean) => box("tr",
    box("td", title),
    values.map((value, index) => box(`td.number.${index ? "" : "winner"}`, number(value))),
    box("td.number.faint", number(mean)));
  const rows = strings[plugins].map((plugin, index) => row(plugin, best.map((node) => node[index + 1]), means[index]));
  const head = box("tr", box("th", "Plugin"), best.map(([name]) => box("th.number", strings[name])), box("th.number", "Mean"));
  const sentences = [
    `${counted(feasible, "node")} were feasible.`,
    tied > 1 && `${number(tied)} tied for the top score, and chance picked among them.`,
    decidedBy && `Ahead of the next best by ${strings[decidedBy]}.`,
  ];
  const total = row(box("b", "Total"), best.map((node) => sum(node.slice(1))), sum(means));
  return [box("p", sentences.filter(Boolean).join(" ")), box("div.wide", box("table", box("thead", head), box("tbody", rows, total)))];
}

function openPod(pod, strings) {
  const facts = POD_TEXTS.filter((key) => pod[key])
    .flatMap((key) => [box("dt", key), box(`dd.${key === "state" ? pod.state : ""}`, pod[key])]);
  const dialog = element("dialog", {
    "aria-label": pod.name,
    onclose: () => dialog.remove(),
    onclick: (event) => event.target === dialog && dialog.close(),
  }, card(pod.name, [element("button", { onclick: () => dialog.close() }, "Close")],
    box("dl", facts), box("h3", "Scores"), scoreTable(pod, strings), box("h3", "History"), historyTable(pod, strings)));
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

function podsCard(run) {
  const states = ["all", ...STATES.filter((state) => run.pods.some((pod) => pod.state === state))];
  let state = "all";
  let exact = null;
  const row = (pod) => element("tr.picks", { onclick: () => openPod(pod, run.strings) },
    box("td.text", box("button.link", pod.name)), box(`td.${pod.state}`, pod.state), box("td.text", pod.cause || pod.node),
    box("td.number", number(pod.attempts)), box("td.number", pod.node && pod.arrived !== null && duration(pod.waited)));
  const head = [box("th", "Pod"), box("th", "State"), box("th", "Node, or cause"), box("th.number", "Attempts"), box("th.number", "Waited")];
  const table = pagedTable("table", head, row);
  const filter = search("Pod, owner, node or cause", () => { exact = null; list(); });

  function list() {
    const text = filter.value.trim().toLowerCase();
    const mentions = (pod) => [pod.name, pod.owner, pod.node, pod.cause].some((each) => each.toLowerCase().includes(text));
    const matches = exact ? (pod) => pod[exact] === filter.value : (pod) => !text || mentions(pod);
    table.show(run.pods.filter((pod) => (state === "all" || pod.state === state) && matches(pod)));
  }
  const picker = choice(states, (index) => { state = states[index]; list(); });
  const section = card("Pods", [picker, filter], table,
    box("p.caption", "Those that needed a node or were taken off one. Pick one for its history and scores."));
  function showOnly(key, value) {
    [exact, filter.value] = [key, value];
    picker.press(0);
    section.scrollIntoView();
  }
  return Object.assign(section, { showOnly });
}
