// Puts the page together.

const OWNERS_NAMED = 3;
const MOST_CAUSES = 200;

function tiles(run) {
  const count = (...states) => run.pods.filter((pod) => states.includes(pod.state)).length;
  const tile = (label, value, ...more) => box("div.tile", box("span.faint", label), value, ...more);
  const pending = count("pending");
  const needing = run.pods.filter((pod) => pod.arrived !== null).length;
  const evicted = count("preempted", "drained", "lost");
  const used = run.nodes.resources.filter(({ name }) => name !== "pods").map((resource) => {
    const [requested, allocatable] = resource.totals;
    const share = allocatable ? requested / allocatable : 0;
    return tile(resource.name, box("b", percent(share), box("small", "requested")), bar(share),
      box("span.caption", `${amount(resource, requested)} of ${amount(resource, allocatable)}`));
  });
  const cordoned = run.nodes.open.filter((open) => !open).length;
  return box("div.tiles",
    tile("Pending", box(`b.${pending ? "bad" : "good"}`, number(pending)), box("span.caption", `of ${counted(needing, "pod")}`)),
    tile("Evicted", box("b", number(evicted)), box("span.caption", `${number(count("preempted"))} by preemption`)),
    tile("Nodes", box("b", number(run.nodes.names.length)), box("span.caption", `${number(cordoned)} cordoned`)),
    used);
}

function causesCard(run, showPods) {
  const rows = run.causes.slice(0, MOST_CAUSES).map(({ cause, pods, owners }) => {
    const named = owners.slice(0, OWNERS_NAMED).map(([name, count]) => (count > 1 ? `${name} (${number(count)})` : name));
    const more = owners.length > OWNERS_NAMED ? ` and ${number(owners.length - OWNERS_NAMED)} more` : "";
    return element("button.cause", { onclick: () => showPods(cause) },
      box("b", number(pods)),
      box("div", cause, bar(pods / run.causes[0].pods, "bad"), box("span.caption", named.join(", ") + more)));
  });
  const rest = run.causes.length - rows.length;
  const note = "As found on the node that comes nearest to taking each pod.";
  return rows.length > 0 && card("Pending pods by cause", [], box("div.scroll", rows),
    box("p.caption", note, rest > 0 && ` ${counted(rest, "smaller group")} show only in the list of pods.`));
}

function listsCard(heading, lists) {
  const sections = Object.entries(lists)
    .filter(([, lines]) => lines.length)
    .map(([title, lines]) => {
      const table = pagedTable("table", [box("th", `${title} (${number(lines.length)})`)], (line) => box("tr", box("td.text", line)), 5);
      table.show(lines);
      return table;
    });
  return sections.length > 0 && card(heading, [], sections);
}

function runView(run, title, notices) {
  const pods = podsCard(run);
  const causes = causesCard(run, (cause) => pods.showOnly("cause", cause));
  const problems = listsCard("Needs attention", run.problems);
  const allWell = card("Pending pods by cause", [], box("p.good", "No pod is pending."));
  return box("div.run",
    box("div", box(`${title}.${run.good ? "good" : ""}`, run.answer), run.remarks && box("p", run.remarks)),
    notices,
    tiles(run),
    box("div.pair", causes || problems || allWell, queueCard(run)),
    causes && problems,
    nodesCard(run.nodes, (node) => pods.showOnly("node", node)),
    pods);
}

function comparisonCard(comparison, runs) {
  const rows = comparison.rows.map(({ label, unit, cells }) => {
    const largest = Math.max(...cells.map(({ spread }) => spread[2]));
    const scale = unit === "share" ? 1 : largest || 1;
    return box("tr", box("td", label), cells.map(({ text, range, standsOut, spread: [mean, least, most] }) => {
      const drawn = bar(mean / scale);
      drawn.append(element("u", { style: `left:${(least / scale) * 100}%;width:${((most - least) / scale) * 100}%` }));
      return box("td", box("div.amounts", standsOut ? box("b", `${text} *`) : text, box("span.faint", range)), largest > 0 && drawn);
    }));
  });
  const head = box("tr", box("th"), runs.map((run) => box("th", run.name)));
  return card("Side by side", [], box("div.wide", box("table.even", box("thead", head), box("tbody", rows))),
    box("p.caption", comparison.method));
}

function showReport({ runs, comparison, unchecked, warnings }) {
  const main = document.querySelector("main");
  for (const run of runs) run.pods = readPods(run);
  const origin = box("div.faint", `kubesched ${comparison ? "compare" : "simulate"} · ${runs[0].inputs.join(", ")}`);
  const notices = listsCard("What this answer rests on", { "Not checked": unchecked, Warnings: warnings });
  if (!comparison) {
    main.append(origin, runView(runs[0], "h1", notices));
    return;
  }
  const view = box("div");
  const picker = choice(runs.map((run) => run.name), (index) => view.replaceChildren(runView(runs[index], "h2")));
  picker.prepend(box("span.faint", `One run in detail, with seed ${comparison.seed}:`));
  const verdicts = box("div", comparison.verdicts.map((verdict) => box("h1.long", verdict.replaceAll(" -> ", "\u00a0→\u00a0"))));
  main.append(origin, verdicts, notices || "", comparisonCard(comparison, runs), picker, view);
}

showReport(JSON.parse(document.getElementById("data").textContent));
