// The queue's depth, as stacked steps, with the scenario's steps marked.

// From the bottom up, each with its column in a point. A point's last column is its label.
const PLACES = [["gated", 4], ["unschedulable", 3], ["backoff", 2], ["active", 1]];
const PLOT = { height: 200, left: 52, right: 24, top: 20, bottom: 22 };
const MOST_MARKS = 200;
const MARK_SPACE = 44;

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return [1, 2, 5, 10].map((each) => each * power).find((step) => step >= least);
}

const ticks = (end, step) => Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => index * step);
const stacked = (point, layers) => PLACES.slice(0, layers).reduce((sum, [, column]) => sum + point[column], 0);

const stepsOf = (run) => (sectionNamed(run.summary, "Scenario")?.table.rows ?? []).map(([at, step]) => [at.value, step.text]);

function depthChart(run, byTime) {
  const points = byTime ? run.byTime : run.byAttempt;
  const steps = byTime ? stepsOf(run) : [];
  const { height, left, right, top, bottom } = PLOT;
  const end = points.at(-1)[0] || 1;
  const deepest = Math.max(...points.map((point) => stacked(point, PLACES.length)));
  const rise = roundStep(deepest / 5);
  const ceiling = Math.ceil(deepest / rise) * rise || 1;
  let width = 0;
  const x = (value) => left + (value / end) * (width - left - right);
  const y = (value) => height - bottom - (value / ceiling) * (height - top - bottom);
  const upright = (kind, at) => shape("line", { class: kind, x1: x(at), x2: x(at), y1: top, y2: y(0) });
  const cursor = shape("g", {});

  // At its size on the screen, so that the text is as large on a phone.
  function draw() {
    width = frame.clientWidth;
    if (!width) return;
    const grid = ticks(ceiling, rise).flatMap((value) => [
      shape("line", { x1: left, x2: width - right, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, number(value)),
    ]);
    const labels = byTime ? run.ticks : ticks(end, roundStep(end / 4)).map((value) => [value, number(value)]);
    const axis = labels.map(([value, label]) => shape("text", { x: x(value), y: height - 5, "text-anchor": "middle" }, label));
    const areas = PLACES.map(([place], layer) => {
      const path = points.map((point) => `H${x(point[0])}V${y(stacked(point, layer + 1))}`).join("");
      return shape("path", { d: `M${left},${y(0)}${path}H${x(end)}V${y(0)}Z`, fill: `var(--${place})` });
    }).reverse();
    let labelled = -Infinity;
    const marks = steps.filter((_, index) => index % Math.ceil(steps.length / MOST_MARKS) === 0).map(([at, text]) => {
      const hasRoom = x(at) - labelled >= MARK_SPACE;
      if (hasRoom) labelled = x(at);
      const label = hasRoom && shape("text", { x: x(at), y: top - 6, "text-anchor": "middle" }, text.split(" ")[0]);
      return shape("g", {}, shape("title", {}, text), upright("step", at), label);
    });
    frame.replaceChildren(shape("svg", { height, role: "img", "aria-label": "Queue depth" }, grid, areas, axis, marks, cursor));
  }

  const caption = box("div.caption", `At most ${counted(deepest, "pod")} ${byTime ? "waiting" : "in the queue"}.`);
  function pick(index) {
    const point = points[index];
    const depths = PLACES.map(([place, column]) => `${number(point[column])} ${place}`).reverse();
    const since = steps.findLast(([at]) => at <= point[0]);
    caption.textContent = `${byTime ? "At" : "After attempt"} ${point.at(-1)}: ${depths.join(", ")}${since ? `. Last step: ${since[1]}` : ""}`;
    slider.value = index;
    slider.setAttribute("aria-valuetext", caption.textContent);
    cursor.replaceChildren(upright("cursor", point[0]));
  }
  const slider = element("input", {
    type: "range", min: 0, max: points.length - 1, value: 0, "aria-label": "Point of the chart",
    oninput: () => pick(slider.valueAsNumber), onfocus: () => pick(slider.valueAsNumber),
  });
  const frame = element("div", {
    style: `height:${height}px`,
    onpointermove(event) {
      const at = event.clientX - frame.getBoundingClientRect().left;
      pick(Math.max(points.findLastIndex((each) => x(each[0]) <= at), 0));
    },
  });
  new ResizeObserver(draw).observe(frame);
  return [frame, slider, caption];
}

function queueCard(run) {
  const view = box("div");
  const show = (index) => view.replaceChildren(...depthChart(run, index === 0));
  // An attempt takes no virtual time, so a run in which no pod waited has little to show by time.
  const waited = stepsOf(run).length > 0 || run.byTime.length > 4;
  const keys = PLACES.map(([place]) => [`var(--${place})`, place]).reverse();
  return card("Queue depth", [choice(["by time", "by attempt"], show, waited ? 0 : 1)], view, legend(keys));
}
