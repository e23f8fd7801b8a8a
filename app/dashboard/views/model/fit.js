// A model's equation and coefficients, and how well it fits.

import { confusionCard } from "../../charts/confusion.js";
import { canDrawFit, fitCard } from "../../charts/fit.js";
import { forecastCard } from "../../charts/forecast.js";
import { actualCard, residualCard, sampleRows } from "../../charts/residuals.js";
import { h } from "../../lib/dom.js";
import { percent, timestamp } from "../../lib/format.js";
import { headlinesOf, metricsOf } from "../../lib/metrics.js";
import { codeBlock } from "../../parts/code.js";
import { card, columns } from "../../parts/page.js";
import { table } from "../../parts/table.js";
import { coefficientsCard } from "./coefficients.js";
import { fetchDiagnostics } from "./diagnostics.js";

export async function fitTab({ model, signal }) {
  const diagnostics = await fetchDiagnostics(model, signal);
  const { classes, metrics, validation_metrics: validation, features } = model;
  return [
    diagnostics?.forecast && forecastCard(model, diagnostics.forecast),
    model.backtest && backtestCard(model),
    card({ title: "Equation" }, codeBlock(model.equation, "The equation")),
    columns(
      diagnostics && plots(model, diagnostics, signal),
      classes && confusionCard("Confusion matrix", classes, metrics),
      classes && validation && confusionCard("Confusion in validation", classes, validation),
    ),
    coefficientsCard(model),
    columns(metricsCard(model), features && featuresCard(features)),
  ];
}

function plots(model, diagnostics, signal) {
  const fit = canDrawFit(model, diagnostics) && fitCard(model, diagnostics, signal);
  if (model.classes) return fit;
  const rows = sampleRows(diagnostics);
  return [fit, actualCard(model, rows), !fit && residualCard(model, rows)];
}

function metricsCard(model) {
  const { metrics, validation_metrics: validation } = model;
  const ownColumns = [
    { title: "Metric", kind: "name", cell: ({ label }) => label },
    { title: "Training", kind: "number", cell: ({ text }) => text(metrics) },
    validation && { title: "Validation", kind: "number", cell: ({ text }) => text(validation) },
  ].filter(Boolean);
  const rows = metricsOf(model, metrics, validation);
  return card(
    { title: "Metrics" },
    h("div", { class: "slim" }, table("Metrics", ownColumns, rows)),
  );
}

function backtestCard(model) {
  const when = (time) => (typeof time === "number" ? String(time) : timestamp(time));
  const metrics = headlinesOf(model, ...model.backtest.map((fold) => fold.metrics));
  const ownColumns = [
    { title: "From", kind: "name", cell: (fold) => when(fold.from) },
    { title: "To", kind: "name", cell: (fold) => when(fold.to) },
    ...metrics.map(({ label, text }) => ({
      title: label,
      kind: "number",
      cell: (fold) => text(fold.metrics),
    })),
    model.backtest[0].coverage !== null && {
      title: "In the 90% interval",
      kind: "number",
      cell: ({ coverage }) => percent(coverage),
    },
  ].filter(Boolean);
  const hint = "Each stretch of time, as a model of all the earlier rows forecast it.";
  return card({ title: "Backtest", hint }, table("Backtest", ownColumns, model.backtest));
}

function featuresCard(features) {
  const hint = "A run with custom features takes them as they are.";
  return card({ title: "Features", hint }, codeBlock(features.join("\n"), "The features"));
}
