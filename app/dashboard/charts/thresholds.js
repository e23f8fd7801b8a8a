// For two classes: what each threshold would pick, and whether the probabilities come true.

import { count, number, percent } from "../lib/format.js";
import { caption, chart, GUIDE, seriesColour, tooltip } from "./chart.js";

const SHARE = { domain: [0, 1], tickFormat: percent, ticks: 4 };
const LINE = { stroke: seriesColour(0), strokeWidth: 2.25 };

/** `chosen()` is the row of `thresholds` to mark. */
export function rocChart(thresholds, chosen) {
  const x = ["false_positive_rate", "False positive rate"];
  return tradeOff("The ROC curve", thresholds, chosen, x, ["recall", "Recall"], diagonal(1));
}

export function precisionChart(thresholds, chosen) {
  // A threshold of 0 picks every row, so its precision is what chance would get.
  const chance = Plot.ruleY([thresholds[0].precision], GUIDE);
  const axes = [
    ["recall", "Recall"],
    ["precision", "Precision"],
  ];
  return tradeOff("Precision against recall", thresholds, chosen, ...axes, chance);
}

function tradeOff(label, thresholds, chosen, [x, xLabel], [y, yLabel], guide) {
  const title = (one) =>
    `Threshold: ${one.threshold}\n${xLabel}: ${percent(one[x])}\n${yLabel}: ${percent(one[y])}`;
  return chart(label, () => ({
    height: 280,
    x: { ...SHARE, label: xLabel },
    y: { ...SHARE, label: yLabel },
    marks: [
      guide,
      Plot.line(thresholds, { x, y, ...LINE }),
      Plot.dot([chosen()], { x, y, r: 6, fill: seriesColour(1), stroke: "var(--card)" }),
      caption([chosen()], String(chosen().threshold), { x, y }),
      tooltip(thresholds, { x, y, title }),
    ],
  }));
}

export function calibrationChart(bins) {
  const at = { x: "predicted", y: "observed" };
  // A rare class would leave most of the square empty.
  const [, top] = d3.nice(0, d3.max(bins.flatMap((bin) => [bin.predicted, bin.observed])) || 1, 4);
  const scale = { ...SHARE, domain: [0, top], tickFormat: (share) => `${number(100 * share)}%` };
  const title = ({ predicted, observed, rows }) =>
    `${count(rows, "row")}\nPredicted: ${percent(predicted)}\nObserved: ${percent(observed)}`;
  return chart("Observed shares against predicted probabilities", () => ({
    height: 280,
    x: { ...scale, label: "Predicted" },
    y: { ...scale, label: "Observed" },
    marks: [
      diagonal(top),
      Plot.line(bins, { ...at, ...LINE }),
      Plot.dot(bins, { ...at, fill: seriesColour(0), r: 3.5 }),
      tooltip(bins, { ...at, title }),
    ],
  }));
}

function diagonal(top) {
  return Plot.line([0, top], { x: Plot.identity, y: Plot.identity, ...GUIDE });
}
