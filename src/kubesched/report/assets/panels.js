// The panels that links open. Each is an entry in the browser's history, so Back closes it.

const panels = [];
let shownRun = null;

function podsWith(run, key, value) {
  const index = run.strings.indexOf(value);
  return run.pods.filter((pod) => pod[POD[key]] === index);
}

const podsPart = (run, title, pods) => box("div", box("h3", `${title} (${number(pods.length)})`), pods.length > 0 && podsTable(run, pods));

function nodeView(run, name) {
  const { header, rows } = run.nodes.table;
  const row = rows.find(([node]) => node.text === name);
  const pods = podsWith(run, "node", name);
  const about = row ? [...header.map((title, column) => [title, row[column].text]).slice(1), ["labels", row[0].labels.join("\n")]] : [["State", "gone"]];
  const gone = pods.filter((pod) => !pod[POD.onNode]);
  return [facts(about), podsPart(run, "On it at the end", pods.filter((pod) => pod[POD.onNode])), gone.length > 0 && podsPart(run, "No longer on it", gone)];
}

const causeEntries = (run) => run.summary.sections.flatMap((section) => section.entries).filter((entry) => entry.link?.[0] === "cause");

function workloadView(run, name) {
  const own = (table) => ({ ...table, rows: table.rows.filter((row) => row[0].text === name) });
  const tables = [sectionNamed(run.summary, "Workloads"), ...causeEntries(run)]
    .filter(Boolean).map((each) => own(each.table)).filter((table) => table.rows.length);
  const pairs = tables.flatMap(({ header, rows }) => header.map((title, column) => [title, rows[0][column].text]).slice(1));
  return [facts(pairs), podsPart(run, "Pods", podsWith(run, "workload", name))];
}

// By the kind of link: the title, and then the content.
const PANELS = {
  pod: (run, pod) => [pod[POD.name], podView(run, pod)],
  node: (run, name) => [`Node ${name}`, nodeView(run, name)],
  workload: (run, name) => [name, workloadView(run, name)],
  budget: (run, name) => [`Budget ${name}`, [podsPart(run, "Evictions that it blocks", podsWith(run, "budget", name))]],
  cause: (run, key) => [causeEntries(run).find((entry) => entry.link[1] === key).text, [podsPart(run, "Pods", podsWith(run, "group", key))]],
  label: (_, label, table) => [label, [dataTable({ ...table, rows: byName(table.rows) })]],
};

function openPanel([kind, ...names]) {
  const [title, content] = PANELS[kind](shownRun, ...names);
  const opener = document.activeElement;
  const dialog = element("dialog", {
    "aria-label": title,
    onclick: (event) => event.target === dialog && dialog.close(),
    onclose() {
      dialog.remove();
      opener.focus();
      // If Back did not close it, its entry is still there.
      if (panels.at(-1) === dialog) {
        panels.pop();
        history.back();
      }
    },
  }, card(title, [element("button", { onclick: () => dialog.close() }, "Close")], ...content));
  history.pushState(panels.push(dialog), "");
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

addEventListener("popstate", (event) => {
  while (panels.length > (event.state ?? 0)) panels.pop().close();
});
// A reload keeps the entry of a panel that is no longer open.
history.replaceState(null, "");
