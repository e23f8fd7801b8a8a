// What a model is and how well it fits.

import { confusionCard } from "../../charts/confusion.js";
import { canDrawFit, fitCard } from "../../charts/fit.js";
import { actualCard, residualCard, sampleRows } from "../../charts/residuals.js";
import { metricsAmong } from "../../lib/metrics.js";
import { codeBlock } from "../../parts/code.js";
import { card, columns, stats } from "../../parts/page.js";
import { table } from "../../parts/table.js";
import { coefficientsCard } from "./coefficients.js";
import { fetchDiagnostics } from "./diagnostics.js";

export async function overviewTab({ model, signal }) {
  const diagnostics = await fetchDiagnostics(model, signal);
  const { classes, metrics, validation_metrics: validation } = model;
  const headlines = metricsAmong(metrics).filter((metric) => metric.isHeadline);
  const figure = ({ label, text }) => ({
    label,
    value: text(metrics),
    note: validation && `${text(validation)} in validation`,
  });
  return [
    stats(headlines.map(figure)),
    card({ title: "Equation" }, codeBlock(model.equation, "The equation")),
    columns(
      diagnostics && plots(model, diagnostics, signal),
      classes && confusionCard("Confusion matrix", classes, metrics),
      classes && validation && confusionCard("Confusion in validation", classes, validation),
    ),
    coefficientsCard(model),
    metricsCard(model),
  ];
}

function plots(model, diagnostics, signal) {
  const fit = canDrawFit(model, diagnostics) && fitCard(model, diagnostics, signal);
  if (model.classes) return fit;
  const rows = sampleRows(diagnostics);
  return [fit, actualCard(model, rows), !fit && residualCard(model, rows)];
}

function metricsCard({ metrics, validation_metrics: validation, target_transform: transform }) {
  const sets = [
    ["Training", metrics],
    ["Validation", validation],
  ].filter(([, set]) => set);
  const ownColumns = [
    { title: "Measured on", kind: "name", cell: ([name]) => name },
    ...metricsAmong(metrics, validation).map(({ label, text }) => ({
      title: label,
      kind: "number",
      cell: ([, set]) => text(set),
    })),
  ];
  const hint = transform === "log" && "On the scale of the target's log.";
  return card({ title: "Metrics", hint }, table("Metrics", ownColumns, sets));
}
