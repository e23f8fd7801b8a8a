// Actual against predicted, for each segment of an evaluation.

import { h } from "../lib/dom.js";
import { count, number, percent, tick } from "../lib/format.js";
import { chart, legend, seriesColour, shortened, tooltip, widest } from "./chart.js";

const SEGMENT_PIXELS = 12;
const SERIES = [
  { key: "actual", label: "Actual", colour: seriesColour(1) },
  { key: "predicted", label: "Predicted", colour: seriesColour(0) },
];

/** Writes a mean of the target, which for classes is a share. */
export function meanText(model) {
  return model.classes ? percent : number;
}

/** Segments are joined by lines if they are ranges. `names` replace their own along the axis. */
export function segmentsChart(label, model, segments, { by, names }) {
  const text = meanText(model);
  const title = ({ segment, rows, actual, predicted }) =>
    `${segment}\n${count(rows, "row")}\nActual: ${text(actual)}\nPredicted: ${text(predicted)}`;
  const isRanges = segments.some(({ segment }) => /^(\[|<|>=)/.test(segment));
  const series = SERIES.filter(({ key }) => segments.some((one) => one[key] !== null));
  const all = segments.map((one, at) => ({ ...one, at, name: names?.[at] ?? one.segment }));

  function options(width) {
    // Segments that have no room for their names are left to the table, the smallest first.
    const largest = d3.sort(all, (one) => -one.rows).slice(0, (width - 74) / SEGMENT_PIXELS);
    const shown = d3.sort(largest, (one) => one.at);
    const tickFormat = (at) => shortened(all[at].name, 24);
    const labelWidth = widest(shown.map(({ at }) => tickFormat(at)));
    const isTurned = (labelWidth + 6) * shown.length > width - 74;
    const extra = isTurned ? labelWidth - 14 : 0;
    const ranges = isRanges ? shown.filter(({ segment }) => segment !== "(missing)") : [];
    const cut = shown.length < all.length ? ` (the ${shown.length} largest segments)` : "";
    return {
      height: 260 + extra,
      marginBottom: 42 + extra,
      x: {
        type: "point",
        domain: shown.map(({ at }) => at),
        ticks: undefined,
        tickFormat,
        tickRotate: isTurned ? -90 : 0,
        label: by + cut,
        labelOffset: 38 + extra,
        grid: false,
      },
      y: { label: measure(model), tickFormat: model.classes ? percent : tick, nice: true },
      marks: [
        Plot.ruleX(shown, { x: "at", y1: "actual", y2: "predicted", stroke: "var(--line-strong)" }),
        series.map(({ key, colour }) => [
          Plot.line(ranges, { x: "at", y: key, stroke: colour, strokeWidth: 2 }),
          Plot.dot(shown, { x: "at", y: key, fill: colour, r: key === "actual" ? 4.5 : 3 }),
        ]),
        tooltip(shown, { x: "at", y: "predicted", title }),
      ],
    };
  }

  return h(
    "div",
    {},
    chart(label, options),
    legend(series.map((one) => ({ ...one, kind: "point" }))),
  );
}

function measure({ classes, target }) {
  return classes ? `Share with ${target} = ${classes[1]}` : `Mean ${target}`;
}
