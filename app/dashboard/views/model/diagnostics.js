// Whether a model's assumptions hold, and how it does on other data.

import { confusionTable } from "../../charts/confusion.js";
import { probabilityCard, quantileCard, residualCard, sampleRows } from "../../charts/residuals.js";
import { get, nullIfGone, send } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { fill, h } from "../../lib/dom.js";
import { NONE, number, pValue } from "../../lib/format.js";
import { metricsAmong } from "../../lib/metrics.js";
import { datasetChoices } from "../../parts/datasets.js";
import { field, form, select, submitButton } from "../../parts/form.js";
import { badge, card, columns, empty, notices, stats } from "../../parts/page.js";
import { table } from "../../parts/table.js";

const SIGNIFICANCE = 0.05;
const TEST_COLUMNS = [
  { title: "Assumption", kind: "name", cell: (test) => test.assumption },
  { title: "Verdict", cell: verdict },
  {
    title: "Test",
    kind: "optional",
    cell: (test) => test.name.replaceAll("_", "–").replace(/\b\w/g, (c) => c.toUpperCase()),
  },
  { title: "Statistic", kind: "number optional", cell: (test) => number(test.statistic) },
  { title: "p-value", kind: "number", cell: (test) => pValue(test.p_value) },
];

/** Null for a model that was imported. */
export async function fetchDiagnostics(model, signal) {
  if (!model.run) return null;
  return get(["models", modelRef(model), "diagnostics"], { signal }).catch(nullIfGone);
}

export async function diagnosticsTab({ model, signal }) {
  const [diagnostics, datasets] = await Promise.all([
    fetchDiagnostics(model, signal),
    datasetChoices(signal),
  ]);
  return [
    diagnostics ? plots(model, diagnostics) : empty("An imported model has no diagnostics."),
    diagnostics?.tests.length > 0 && testsCard(diagnostics.tests),
    datasets.length > 0 && evaluationCard(model, datasets, signal),
  ];
}

function plots(model, diagnostics) {
  const rows = sampleRows(diagnostics);
  if (model.classes) return probabilityCard(model, rows);
  return columns(residualCard(model, rows), quantileCard(rows));
}

function testsCard(tests) {
  const title = "Tests of the noise";
  const hint = "With many rows, even a harmless departure shows. Judge its size by the plots.";
  return card({ title, hint }, table(title, TEST_COLUMNS, tests));
}

function verdict({ p_value: p }) {
  if (p === null) return NONE;
  return p < SIGNIFICANCE ? badge("in doubt", "warn") : badge("plausible", "good");
}

function evaluationCard(model, datasets, signal) {
  const dataset = select(datasets, model.dataset);
  const result = h("div", { class: "stack", role: "status" });

  async function evaluate() {
    fill(result);
    const path = ["models", modelRef(model), "evaluate"];
    const body = { dataset: dataset.value };
    const { metrics, warnings } = await send("POST", path, body, { signal });
    const figures = metrics ? metricsAmong(metrics).filter((metric) => metric.isHeadline) : [];
    fill(
      result,
      notices(warnings),
      stats(figures.map(({ label, text }) => ({ label, value: text(metrics) }))),
      metrics && model.classes && confusionTable("Confusion matrix", model.classes, metrics.confusion),
    );
  }

  return card(
    { title: "Measure it on a dataset", hint: "It needs the model's inputs and its target." },
    form(
      evaluate,
      { class: "stack" },
      h("div", { class: "fields" }, field({ label: "Dataset", path: "dataset" }, dataset)),
      h("div", { class: "row" }, submitButton("Evaluate", "")),
      result,
    ),
  );
}
