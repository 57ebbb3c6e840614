// The list of pods, and each pod's history and scores.

// The columns of a pod's row. From `history` on they are there only if the pod has them.
const POD = Object.fromEntries([
  "name", "onNode", "state", "workload", "node", "group", "cause", "budget", "message", "requests", "labels", "annotations",
  "history", "attempts", "wait", "waited", "arrived", "refusals", "scores",
].map((name, column) => [name, column]));

// In the order of the list, each with its tone.
const STATES = {
  pending: "bad", blocked: "bad", lost: "bad", stuck: "bad", "never ready": "bad", unknown: "caution", preempted: "caution",
  evicted: "caution", placed: "good", running: "", retired: "faint", ended: "faint", deleted: "faint",
};

const textOf = (run, pod, key) => run.strings[pod[POD[key]] ?? 0];

function podsByState(run) {
  const byState = Object.fromEntries(Object.keys(STATES).map((state) => [state, []]));
  for (const pod of run.pods) byState[textOf(run, pod, "state")].push(pod);
  return byState;
}

function podsTable(run, pods) {
  const cells = [
    (pod) => ({ text: pod[POD.name], link: ["pod", pod] }),
    (pod) => ({ text: textOf(run, pod, "state"), tone: STATES[textOf(run, pod, "state")] }),
    (pod) => ({ text: textOf(run, pod, "cause") || textOf(run, pod, "node") }),
    (pod) => ({ text: pod[POD.attempts] ? number(pod[POD.attempts]) : "", value: pod[POD.attempts] ?? -1 }),
    (pod) => ({ text: textOf(run, pod, "waited"), value: pod[POD.wait] ?? -1 }),
  ];
  const header = ["Pod", "State", "Node, or cause", "Attempts", "Waited"];
  return dataTable({ header, align: "<<<>>", rows: pods }, { cellOf: (pod, column) => cells[column](pod) });
}

function historyList(run, pod) {
  const row = (time, what, detail) => box("li", box("span.faint", `${time} `), box("span", box("b", what), ` ${detail}`));
  let lastRejection = null;
  const rows = (pod[POD.history] ?? []).map((entry) => {
    const [time, what, detail] = entry.map((index) => run.strings[index]);
    const again = what === "rejected" && detail === lastRejection;
    if (what === "rejected") lastRejection = detail;
    return row(time, what, again ? "for the same reasons" : detail);
  });
  const arrived = textOf(run, pod, "arrived");
  return box("ol.history", arrived ? row(arrived, "arrived", "") : row("0s", "running on", textOf(run, pod, "node")), rows);
}

function scoreTable({ strings }, [, , best, plugins, means]) {
  const score = (text) => ({ text, value: Number(text.replaceAll(",", "")) });
  const rows = [...strings[plugins], "Total"].map((plugin, index) =>
    [{ text: plugin }, ...best.map((node) => score(number(node[index + 1]))), score(strings[means][index])]);
  const header = ["Plugin", ...best.map(([name]) => strings[name]), "Mean"];
  return dataTable({ header, align: `<${">".repeat(header.length)}`, rows }, { size: rows.length });
}

function whyThere(run, pod) {
  const [refusals, scores] = [pod[POD.refusals], pod[POD.scores]];
  if (scores) {
    const [feasible, tied, best, , , leads] = scores;
    const runnerUp = best.find((node) => node.at(-1) < best[0].at(-1));
    const sentences = [
      `${counted(feasible, "node")} were feasible.`,
      tied > 1 && `${number(tied)} tied for the top score, and chance picked among them.`,
      runnerUp && `Ahead of the runner-up, ${run.strings[runnerUp[0]]}, by ${run.strings[leads]}.`,
    ];
    return [box("p", sentences.filter(Boolean).join(" ")), scoreTable(run, scores)];
  }
  if (!refusals) return box("p", "It had been nominated for this node or given it, so no other was tried.");
  const refused = Object.entries(refusals).sort(([, one], [, other]) => other - one);
  return [box("p", "Only this node was feasible, so none was scored."), box("ul", refused.map(([why, nodes]) => box("li", `${counted(nodes, "node")} refused by ${why}`)))];
}

function podView(run, pod) {
  const text = (key) => textOf(run, pod, key);
  const linked = ["workload", "node", "budget"].map((key) => [key, text(key) && link(text(key), [key, text(key)])]);
  const plain = ["cause", "message", "waited", "requests", "labels", "annotations"].map((key) => [key, text(key)]);
  return [
    facts([["state", box(`span.${STATES[text("state")]}`, text("state"))], ...linked, ...plain]),
    text("node") && text("arrived") && box("div", box("h3", "Why it landed there"), whyThere(run, pod)),
    box("h3", "History"), historyList(run, pod),
  ];
}

function podsCard(run) {
  const states = Object.keys(STATES).filter((state) => run.byState[state].length);
  const table = podsTable(run, run.pods);
  let [state, text] = [undefined, ""];
  function narrow(pods) {
    // Pods share these texts, so each is searched once.
    const seen = new Int8Array(run.strings.length);
    const has = (index) => (seen[index] ||= run.strings[index].toLowerCase().includes(text) ? 1 : -1) > 0;
    const mentions = (pod) => has(pod[POD.workload]) || has(pod[POD.node]) || has(pod[POD.cause]) || has(pod[POD.budget]);
    const chosen = state ? pods.filter((pod) => run.strings[pod[POD.state]] === state) : pods;
    return matching(chosen, text, (pod) => pod[POD.name], mentions);
  }
  const labels = ["all", ...states.map((each) => `${each} (${number(run.byState[each].length)})`)];
  const picker = menu("State", labels, (index) => { state = states[index - 1]; table.filter(narrow); });
  const filter = search("Pod, workload, node or cause", (typed) => { text = typed; table.filter(narrow); });
  return card("Pods", [picker, filter], table);
}
