// The contours of J over two coefficients, with each descent's path on them.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { card } from "../parts/page.js";
import { caption, chart, INK, legend, seriesColour, tooltip } from "./chart.js";

const CONTOURS = 12;
// Iterates that are closer than this share of the frame are drawn as one.
const LEAST_STEP = 0.03;
// Mini-batches jitter around the minimum for ever, and would bury it.
const MOST_DOTS = 60;
const MOST_HOPS = 4;
// A path ends this many frames away, where it is long out of sight.
const FARTHEST = 100;

/** Null when the run has none. The chart is an extra, so a failure just leaves it out. */
export async function fetchSurface({ run, points }, signal) {
  if (run.spec.task !== "regression" || points[0]?.coefficients?.length !== 2) return null;
  return get(["runs", run.id, "surface"], { signal }).catch(() => null);
}

/** Hidden until `show` gives it a surface and a list of { points, label, colour }. */
export function surfaceCard() {
  let drawing = null;
  const key = h("div");
  const plot = chart("Contours of the cost, with the path of descent", () => options(drawing));
  const hint = "Rings of equal cost. A cross marks the minimum, and a circle the last step.";
  const element = card({ title: "Cost surface", hint }, plot, key);
  element.hidden = true;

  function show(surface, series) {
    const paths = series.map(({ points, label = "Path", colour = seriesColour(1) }) => ({
      label,
      colour,
      steps: visibleSteps(points, surface),
      turnsBack: overshoots(points),
    }));
    drawing = { surface, paths };
    element.hidden = false;
    fill(key, paths.length > 1 && legend(paths));
    plot.redraw();
  }

  return { element, show };
}

function options({ surface, paths }) {
  const { names, x, y, minimum } = surface;
  const title = ({ label, iteration, cost, ...at }) =>
    `${label}, iteration ${number(iteration)}\nJ = ${number(cost, 6)}\n` +
    `${names[0]} = ${number(at.x, 6)}\n${names[1]} = ${number(at.y, 6)}`;
  const tips = paths.flatMap(({ label, steps }) => steps.map((step) => ({ ...step, label })));
  // The run with the fewest steps goes on top, where the others cannot bury it.
  const layers = d3.sort(paths, ({ steps }) => -steps.length);
  const starts = paths.flatMap(({ steps }) => (steps.length > 1 ? [steps[0]] : []));

  return {
    x: { domain: d3.extent(x), label: names[0], grid: false },
    y: { domain: d3.extent(y), label: names[1], grid: false },
    clip: true,
    marks: [
      contours(surface),
      layers.map(pathMarks),
      Plot.dot([minimum], { symbol: "times", stroke: INK, r: 9, strokeWidth: 1.5 }),
      caption([minimum], "minimum", { dy: 18, clip: false }),
      caption(starts, "start", { x: "x", y: "y", dx: -22, dy: 0 }),
      tooltip(tips, { x: "x", y: "y", title, clip: false }),
    ],
  };
}

function contours({ x, y, cost }) {
  const [low, high] = d3.extent(cost.flat());
  // J is a bowl, so rings that are evenly spaced in this root are evenly spaced on the page.
  // It is turned over because Plot fills what lies above a threshold.
  const depths = cost.flat().map((value) => 1 - Math.sqrt(((value ?? high) - low) / (high - low)));
  // Plot takes each value for the middle of a cell.
  const [halfX, halfY] = [(x[1] - x[0]) / 2, (y[1] - y[0]) / 2];
  return Plot.contour(depths, {
    width: x.length,
    height: y.length,
    x1: x[0] - halfX,
    x2: x.at(-1) + halfX,
    y1: y[0] - halfY,
    y2: y.at(-1) + halfY,
    thresholds: d3.range(CONTOURS).map((ring) => (ring + 0.5) / CONTOURS),
    fill: "var(--contour)",
    fillOpacity: 0.08,
    stroke: "var(--line-strong)",
    strokeOpacity: 0.7,
  });
}

function pathMarks({ steps, colour, turnsBack }) {
  const at = { x: "x", y: "y" };
  const stroke = { stroke: colour, strokeWidth: 1.5 };
  const hops = d3.pairs(steps.slice(0, turnsBack ? MOST_HOPS + 1 : 0));
  const ends = { x1: ([a]) => a.x, y1: ([a]) => a.y, x2: ([, b]) => b.x, y2: ([, b]) => b.y };
  return [
    // Steps that go back and forth along one line would hide each other, so they are bent apart.
    turnsBack ? Plot.arrow(hops, { ...ends, ...stroke, bend: 18, inset: 4 }) : null,
    Plot.line(steps.slice(hops.length), { ...at, ...stroke, strokeOpacity: turnsBack ? 0.4 : 1 }),
    Plot.dot(steps.slice(0, MOST_DOTS), {
      ...at,
      fill: colour,
      r: 3,
      stroke: "var(--card)",
      strokeWidth: 0.75,
    }),
    Plot.dot(steps.slice(-1), {
      ...at,
      stroke: colour,
      fill: "var(--card)",
      r: 5,
      strokeWidth: 2.5,
    }),
  ];
}

/** Whether the second step undoes some of the first, in both coefficients. */
function overshoots(points) {
  const [a, b, c] = points.slice(0, 3).map((point) => point.coefficients);
  return Boolean(c) && [0, 1].every((axis) => (b[axis] - a[axis]) * (c[axis] - b[axis]) < 0);
}

/** Thousands of iterates crowd at the minimum; these are the ones that can be told apart. */
function visibleSteps(points, { x, y }) {
  const [width, height] = [x.at(-1) - x[0], y.at(-1) - y[0]];
  const distance = (a, b) => Math.hypot((a.x - b.x) / width, (a.y - b.y) / height);
  const steps = [];
  for (const { iteration, cost, coefficients } of points) {
    if (!coefficients || coefficients.includes(null)) break;
    const step = { iteration, cost, x: coefficients[0], y: coefficients[1] };
    const isLast = iteration === points.at(-1).iteration;
    if (!steps.length || isLast || distance(step, steps.at(-1)) > LEAST_STEP) steps.push(step);
    if (distance(step, steps[0]) > FARTHEST) break;
  }
  return steps;
}
