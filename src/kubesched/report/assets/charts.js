// The queue's depth, as stacked steps.

// From the bottom up, each with its column in a point.
const PLACES = [["gated", 4], ["unschedulable", 3], ["backoff", 2], ["active", 1]];
const PLOT = { width: 540, height: 210, left: 46, right: 16, top: 8, bottom: 22 };
const TIME_STEPS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200];

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return [1, 2, 5, 10].map((each) => each * power).find((step) => step >= least);
}

const timeStep = (least) => TIME_STEPS.find((step) => step >= least) ?? roundStep(least / 86400) * 86400;
const ticks = (end, step) => Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => index * step);
const stacked = (point, layers) => PLACES.slice(0, layers).reduce((sum, [, column]) => sum + point[column], 0);

function depthChart(points, byTime) {
  const { width, height, left, right, top, bottom } = PLOT;
  const end = points.at(-1)[0] || 1;
  const deepest = Math.max(...points.map((point) => stacked(point, PLACES.length)));
  const rise = roundStep(deepest / 5);
  const ceiling = Math.ceil(deepest / rise) * rise || 1;
  const x = (value) => left + (value / end) * (width - left - right);
  const y = (value) => height - bottom - (value / ceiling) * (height - top - bottom);
  const format = byTime ? duration : number;

  const grid = ticks(ceiling, rise).flatMap((value) => [
    shape("line", { x1: left, x2: width - right, y1: y(value), y2: y(value) }),
    shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, number(value)),
  ]);
  const axis = ticks(end, (byTime ? timeStep : roundStep)(end / 6)).map((value) =>
    shape("text", { x: x(value), y: height - 5, "text-anchor": "middle" }, format(value)));
  const areas = PLACES.map(([place], layer) => {
    const steps = points.map((point) => `H${x(point[0])}V${y(stacked(point, layer + 1))}`).join("");
    return shape("path", { d: `M${left},${y(0)}${steps}H${x(end)}V${y(0)}Z`, fill: `var(--${place})` });
  }).reverse();

  const caption = box("div.caption", `At most ${counted(deepest, "pod")} ${byTime ? "waiting" : "in the queue"}.`);
  function point(event) {
    const frame = event.currentTarget.getBoundingClientRect();
    const at = ((event.clientX - frame.left) / frame.width) * width;
    const found = points.findLast((each) => x(each[0]) <= at) ?? points[0];
    const depths = PLACES.map(([place, column]) => `${number(found[column])} ${place}`).reverse();
    caption.textContent = `${byTime ? "At" : "After attempt"} ${format(found[0])}: ${depths.join(", ")}`;
  }
  const attributes = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Queue depth", onpointermove: point };
  return [shape("svg", attributes, grid, areas, axis), caption];
}

function queueCard(run) {
  const chart = box("div");
  const series = [run.depthByTime, run.depthByAttempt];
  const show = (index) => chart.replaceChildren(...depthChart(series[index], index === 0));
  // An attempt takes no virtual time, so a run in which no pod waited has little to show by time.
  const waited = run.pods.some((pod) => pod.waited > 0 || pod.arrived > 0);
  const keys = PLACES.map(([place]) => [`var(--${place})`, place]).reverse();
  return card("Queue depth", [choice(["by time", "by attempt"], show, waited ? 0 : 1)], chart, legend(keys));
}
