// Cost against iteration, for one run or several.

import { fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { segments } from "../parts/form.js";
import { card } from "../parts/page.js";
import { chart, legend, logScale, seriesColour, tooltip } from "./chart.js";

const MEASURES = { cost: "Cost J", gradient_norm: "Gradient norm" };
// In an overlay, a diverging run leaves by the top at this multiple of the starting cost.
// Followed to its end, it would flatten the others.
const HEADROOM = 30;

/** `show` takes a list of { run, points, label, colour }. One run needs no label or colour. */
export function costCard() {
  let series = [];
  let measure = "cost";
  const key = h("div");
  const waiting = h("p", { class: "empty" }, "No costs yet.");
  const plot = chart("The cost at each iteration", (width) => options(lines(), measure, width));
  const lines = () => linesOf(series, measure);

  function show(newSeries) {
    series = newSeries;
    const drawn = lines();
    waiting.hidden = drawn.length > 0;
    plot.hidden = drawn.length === 0;
    fill(key, drawn.length > 1 && legend(drawn));
    plot.redraw();
  }

  const choices = [
    ["cost", "Cost"],
    ["gradient_norm", "Gradient"],
  ];
  const actions = segments("What to plot", choices, measure, (chosen) => {
    measure = chosen;
    show(series);
  });
  const words = { title: "Cost history", hint: "On a log scale.", actions };
  return { element: card(words, waiting, plot, key), show };
}

function linesOf(series, measure) {
  const line = (points, name, style) => {
    // A log scale has no place for a perfect fit's zero.
    const placed = points.filter((point) => point[name] > 0);
    return { ...style, values: placed.map((point) => [point.iteration, point[name]]) };
  };
  const lines = series.flatMap(({ points, label, colour }) => [
    line(points, measure, { label: label ?? "Training", colour: colour ?? seriesColour(0) }),
    line(measure === "cost" ? points : [], "validation_cost", {
      label: label ? `${label}, validation` : "Validation",
      colour: colour ?? seriesColour(1),
      kind: "dashed",
    }),
  ]);
  return lines.filter(({ values }) => values.length > 0);
}

function options(lines, measure, width) {
  if (!lines.length) return null;
  const x = iterationScale(lines);
  const domain = costDomain(lines);
  const pixel = (x.type ? d3.scaleSymlog() : d3.scaleLinear()).domain(x.domain).range([0, width]);
  const drawn = lines.map((line) => ({ ...line, values: thinned(line.values, pixel) }));
  const tips = drawn.flatMap(({ label, values }) =>
    values.filter(([, value]) => value <= domain[1]).map((pair) => [...pair, label]),
  );
  const title = ([iteration, value, label]) =>
    `${label}\nIteration ${number(iteration)}: ${number(value, 6)}`;
  return {
    x,
    y: { ...logScale(domain), label: MEASURES[measure], inset: 8 },
    marks: [drawn.map(lineMarks), tooltip(tips, { x: "0", y: "1", title })],
  };
}

function lineMarks({ values, colour, kind }) {
  const strokeDasharray = kind === "dashed" ? "5 4" : null;
  const marked = values.length <= 40 ? values : values.slice(-1);
  return [
    Plot.line(values, { stroke: colour, strokeWidth: 2, strokeDasharray, clip: true }),
    Plot.dot(marked, { fill: colour, r: 3, clip: true }),
  ];
}

/** Logarithmic too when a line does its moving so early that it would hug the axis. */
function iterationScale(lines) {
  const longest = d3.max(lines, ({ values }) => values.at(-1)[0]);
  const earliest = d3.min(lines, ({ values }) => settlingIteration(values));
  const shared = { domain: [0, Math.max(longest, 1)], inset: 6 };
  if (longest > 100 && longest > 20 * earliest) {
    const ticks = [0, ...d3.range(Math.floor(Math.log10(longest)) + 1).map((p) => 10 ** p)];
    return { ...shared, type: "symlog", ticks, label: "Iteration (log scale)" };
  }
  const ticks = d3.ticks(...shared.domain, 5).filter(Number.isInteger);
  return { ...shared, ticks, label: "Iteration" };
}

/** Where a line has come nine tenths of its way up or down the chart. */
function settlingIteration(values) {
  const distance = ([, value]) => Math.abs(Math.log(value) - Math.log(values[0][1]));
  const whole = distance(values.at(-1));
  return values.find((pair) => distance(pair) >= 0.9 * whole)[0];
}

function costDomain(lines) {
  const ranges = lines.map(({ values }) => d3.extent(values, ([, value]) => value));
  const ceiling = HEADROOM * d3.max(lines, ({ values }) => values[0][1]);
  const [low, high] = d3.extent(ranges.flat());
  const top = ranges.some(([, most]) => most <= ceiling) ? Math.min(high, ceiling) : high;
  return top > low * 1.0001 ? [low, top] : [low / 1.001, top * 1.001];
}

/** The ends, the lowest and the highest in each column of pixels: it looks the same. */
function thinned(values, pixel) {
  const pixelColumns = d3.groups(values, ([iteration]) => Math.round(pixel(iteration)));
  const extremes = pixelColumns.flatMap(([, group]) => [
    d3.least(group, ([, value]) => value),
    d3.greatest(group, ([, value]) => value),
  ]);
  return d3.sort(new Set([values[0], ...extremes, values.at(-1)]), ([iteration]) => iteration);
}
