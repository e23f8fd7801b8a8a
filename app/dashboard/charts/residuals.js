// Plots of a model's diagnostics: a sample of its training rows.

import { count, number, percent } from "../lib/format.js";
import { fittedTarget, hasDeviance } from "../lib/scales.js";
import { card } from "../parts/page.js";
import { chart, cloud, GUIDE, legend, seriesColour, tooltip } from "./chart.js";

/** The diagnostics' lists, as one object a row. */
export function sampleRows(diagnostics) {
  return diagnostics.rows.map((row, index) => ({
    row,
    actual: diagnostics.actual[index],
    fitted: diagnostics.fitted[index],
    residual: diagnostics.residuals[index],
    standardized: diagnostics.standardized_residuals[index],
    quantile: diagnostics.normal_quantiles[index],
  }));
}

/** A sentence with a leading space; empty when the sample is all of the rows. */
export function sampleNote(model, rows) {
  const total = count(model.metrics.rows, "row");
  return rows.length < model.metrics.rows ? ` A sample of ${number(rows.length)} of ${total}.` : "";
}

/** `x` and `y` are each [a field of the rows, its label]. */
function scatterCard(words, rows, { x, y, guide }) {
  const at = { x: x[0], y: y[0] };
  const title = (one) =>
    `Row ${number(one.row)}\n${x[1]}: ${number(one[at.x])}\n${y[1]}: ${number(one[at.y])}`;
  const options = () => ({
    x: { label: x[1], inset: 8 },
    y: { label: y[1], inset: 8 },
    marks: [cloud(rows, at), guide, tooltip(rows, { ...at, title })],
  });
  return card(words, chart(words.title, options));
}

function diagonal(rows, field) {
  return Plot.line(
    d3.extent(rows, (one) => one[field]).map((end) => [end, end]),
    GUIDE,
  );
}

export function actualCard(model, rows) {
  const { quantile } = model.family ?? {};
  const aim = quantile
    ? `About ${percent(quantile)} of the rows should lie below the line.`
    : "A perfect model would put every row on the line.";
  const hint = aim + sampleNote(model, rows);
  return scatterCard({ title: "Actual against predicted", hint }, rows, {
    x: ["fitted", `Predicted ${fittedTarget(model)}`],
    y: ["actual", `Actual ${fittedTarget(model)}`],
    guide: diagonal(rows, "fitted"),
  });
}

/** Under a log link, plain residuals are meant to grow with the prediction, and would mislead. */
export function residualCard(model, rows) {
  const remedy = hasDeviance(model) || model.target_transform ? "another family" : "a log target";
  const hint = `A bend suggests a missing feature, and a funnel ${remedy}.`;
  return scatterCard({ title: "Residuals", hint: hint + sampleNote(model, rows) }, rows, {
    x: ["fitted", `Predicted ${fittedTarget(model)}`],
    y: hasDeviance(model) ? ["standardized", "Deviance residual"] : ["residual", "Residual"],
    guide: Plot.ruleY([0], GUIDE),
  });
}

function quantileAdvice(model) {
  if (hasDeviance(model))
    return "If the family suits, they lie near the line, but for small counts.";
  const ends =
    model.intervals === "calibrated"
      ? "This model's prediction intervals do not rest on it."
      : "Ends that leave it make the intervals less exact.";
  return `Normal noise follows the line. ${ends}`;
}

export function quantileCard(model, rows) {
  const hint = quantileAdvice(model);
  return scatterCard({ title: "Normal quantiles", hint }, rows, {
    x: ["quantile", "Normal quantile"],
    y: ["standardized", `${hasDeviance(model) ? "Deviance" : "Standardized"} residual`],
    guide: diagonal(rows, "quantile"),
  });
}

/** How sure a classifier was. With two classes, each actual class has a histogram of its own. */
export function probabilityCard(model, rows) {
  const isBinary = model.classes.length === 2;
  const groups = (isBinary ? model.classes : ["All rows"]).map((name, index) => ({
    label: isBinary ? `Actually ${name}` : name,
    colour: seriesColour(index),
    kind: "band",
    members: isBinary ? rows.filter((one) => one.actual === index) : rows,
  }));
  const label = `Probability given to ${isBinary ? model.classes[1] : "the actual class"}`;
  // A probability of exactly 1 belongs in the last bin.
  const bins = { x: (one) => Math.min(one.fitted, 0.999), thresholds: d3.ticks(0, 1, 20) };
  const histogram = ({ members, colour }) =>
    Plot.rectY(
      members,
      Plot.binX({ y2: "proportion" }, { ...bins, fill: colour, fillOpacity: 0.6 }),
    );
  const options = () => ({
    x: { label, domain: [0, 1] },
    // Shares, not counts, so that a rare class can be seen.
    y: {
      label: isBinary ? "Share of the class" : "Share of rows",
      zero: true,
      tickFormat: percent,
    },
    marks: groups.map(histogram),
  });
  const aim = isBinary ? "The less the classes overlap, the better." : "Nearer to 1 is better.";
  const words = { title: "Predicted probabilities", hint: aim + sampleNote(model, rows) };
  return card(words, chart(label, options), isBinary && legend(groups));
}
