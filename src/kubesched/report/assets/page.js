// Puts the page together.

function finder(run) {
  const workloads = new Set(run.pods.map((pod) => pod[POD.workload]));
  const named = {
    node: run.nodes.table.rows.map((row) => row[0].text),
    workload: [...workloads].map((index) => run.strings[index]),
    budget: run.budgets,
  };
  const rows = Object.entries(named).flatMap(([kind, names]) => names.map((text) => [{ text, link: [kind, text] }, { text: kind }]));
  const table = Object.assign(dataTable({ header: ["Name", "Kind"], rows }), { hidden: true });
  const input = search("Find a node, workload or budget", (text) => {
    table.hidden = !text;
    table.filter((all) => matching(all, text, (row) => row[0].text.toLowerCase()));
  });
  return element("div.finder", { role: "search" }, input, table);
}

function runView(run) {
  shownRun = run;
  return [finder(run), summarySections(run.summary), queueCard(run), nodesCard(run), podsCard(run)];
}

function showReport({ summary, runs, pictures }) {
  const main = document.querySelector("main");
  const [verdict] = summary.verdicts;
  document.title = `${MARKS[verdict.tone] ?? ""} ${summary.verdicts.map((each) => each.text).join(" ")} · kubesched`;
  main.append(summaryHead(summary, "h1"));
  for (const run of runs) {
    run.nodes = readNodes(run.nodes);
    run.byState = podsByState(run);
    run.pods = [].concat(...Object.values(run.byState));
  }
  if (!runs.length) {
    main.append(...(pictures.length ? [picturesCard(pictures)] : []), summarySections(summary));
    return;
  }
  if (!runs[0].summary) {
    main.append(...runView({ ...runs[0], summary }));
    return;
  }
  const view = box("div.run");
  const picker = choice(runs.map((run) => run.name), (index) =>
    view.replaceChildren(summaryHead(runs[index].summary, "h2"), ...runView(runs[index])));
  picker.prepend(box("span.faint", "One run in detail:"));
  main.append(summarySections(summary), picker, view);
}

showReport(JSON.parse(document.getElementById("data").textContent));
