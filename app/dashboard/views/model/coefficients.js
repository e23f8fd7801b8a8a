// A model's coefficients, with their intervals.

import { h } from "../../lib/dom.js";
import { NONE, number, pValue } from "../../lib/format.js";
import { hasLogLink, predictorName, ratio } from "../../lib/scales.js";
import { card } from "../../parts/page.js";
import { browsableTable } from "../../parts/table.js";

const FIGURES = ["estimate", "std_error", "statistic", "p_value", "ci_lower", "ci_upper"];
const BLANK = Object.fromEntries(FIGURES.map((name) => [name, null]));

const size = (value) => (value === null ? null : Math.abs(value));

const SMOOTH = /^((?:smooth|forecast)\(.*?\))(?:\[\d+\]$|=)/s;
const BASIS_WEIGHT = /(?:\)|^hidden)\[(?:sin|cos)?\d+\](?:$|\*)/;

/** The coefficients, with one row for each smooth in place of its basis weights or its levels. */
export function foldedCoefficients({ coefficients, smooths = [] }) {
  const edf = new Map(smooths.map((one) => [one.name, one.edf]));
  const names = new Set(coefficients.flatMap(({ name }) => SMOOTH.exec(name)?.[1] ?? []));
  return [
    ...coefficients.filter(({ name }) => !SMOOTH.test(name)),
    ...Array.from(names, (name) => ({ ...BLANK, name, isSmooth: true, edf: edf.get(name) })),
  ];
}

export function coefficientName(one) {
  return "class" in one ? `${one.class}: ${one.name}` : one.name;
}

export function estimateText({ estimate, isSmooth, edf }) {
  if (isSmooth) return edf === undefined ? "a smooth" : `${number(edf, 3)} effective df`;
  return estimate === null ? h("span", { class: "gap" }, "left out") : number(estimate, 5);
}

const BASICS = [
  { title: "Feature", kind: "name", cell: coefficientName },
  { title: "Estimate", kind: "number", cell: estimateText, sortBy: (one) => size(one.estimate) },
];

const inference = (hasRatios) => [
  {
    title: "95% interval",
    kind: `number wraps ${hasRatios ? "optional" : ""}`,
    cell: intervalText,
  },
  { title: "Against zero", kind: "optional", cell: intervalGauge },
  { title: "Standard error", kind: "number optional", cell: (one) => number(one.std_error) },
  {
    title: "Statistic",
    kind: "number optional",
    cell: (one) => number(one.statistic, 3),
    sortBy: (one) => size(one.statistic),
  },
  {
    title: "p-value",
    kind: "number optional",
    cell: (one) => pValue(one.p_value),
    sortBy: (one) => one.p_value,
  },
];

const ratios = (title) => ({ title, kind: "number wraps", cell: ratioText });

export function coefficientsCard(model) {
  const { cluster, clusters } = model;
  const rows = foldedCoefficients(model);
  const hasErrors = rows.some((one) => one.std_error !== null);
  const hasRatios = rows.some((one) => one.ratio);
  const columns = [
    ...BASICS,
    ...(hasRatios ? [ratios(hasLogLink(model) ? "Ratio" : "Odds ratio")] : []),
    ...(hasErrors ? inference(hasRatios) : []),
  ];
  const hint = [
    `What one unit of each feature adds to ${predictorName(model)}.`,
    hasLogLink(model) && "Its ratio is what that multiplies the prediction by.",
    clusters && `The errors rest on ${number(clusters)} clusters of ${[cluster].flat().join(" and ")}.`,
    rows.some((one) => one.isSmooth) &&
      "A smooth has one line, with its effective degrees of freedom. Effects shows its shape.",
    !hasErrors &&
      "There are no intervals under a penalty, with smooth or learned features, " +
        "with no rows to spare, or before convergence.",
  ];
  return card(
    { title: "Coefficients", hint: hint.filter(Boolean).join(" ") },
    h(
      "div",
      { class: !hasErrors && "slim" },
      browsableTable({ label: "Coefficients", columns, rows, nameOf: coefficientName }),
    ),
  );
}

function ratioText({ name, estimate, ci_lower: low, ci_upper: high }) {
  if (estimate === null || BASIS_WEIGHT.test(name)) return NONE;
  const ends = low !== null && h("p", { class: "hint" }, `${ratio(low)} to ${ratio(high)}`);
  return [ratio(estimate, 4), ends];
}

function intervalText({ ci_lower: low, ci_upper: high }) {
  return low === null ? NONE : `${number(low)} to ${number(high)}`;
}

/** Zero is in the middle. Each row has its own scale, as the features' units differ. */
function intervalGauge({ estimate, ci_lower: low, ci_upper: high }) {
  if (low === null || high === null) return null;
  const reach = Math.max(-low, high) || 1;
  const place = (value) => 50 + (50 * value) / reach;
  const holdsZero = low <= 0 && high >= 0;
  const title = `The interval ${holdsZero ? "holds" : "does not hold"} zero`;
  const span = { left: `${place(low)}%`, width: `${place(high) - place(low)}%` };
  return h(
    "span",
    { class: `gauge centred ${holdsZero ? "faint" : ""}`, role: "img", title },
    h("span", { class: "span", style: span }),
    h("span", { class: "dot", style: { left: `${place(estimate)}%` } }),
  );
}
