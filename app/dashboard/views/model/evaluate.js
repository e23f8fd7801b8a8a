// How a model does on a dataset, and how far its inputs have moved since training.

import { barColumn } from "../../charts/bars.js";
import { confusionCard } from "../../charts/confusion.js";
import { send } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { h } from "../../lib/dom.js";
import { percent } from "../../lib/format.js";
import { headlinesOf } from "../../lib/metrics.js";
import { href, remember } from "../../lib/routes.js";
import { datasetChoices } from "../../parts/datasets.js";
import { field, form, select, submitButton, textInput } from "../../parts/form.js";
import {
  badge,
  card,
  columns,
  empty,
  linkButton,
  notice,
  notices,
  stats,
} from "../../parts/page.js";
import { browsableTable } from "../../parts/table.js";
import { answerSlot } from "./answer.js";
import { ownThreshold, predictionOptions } from "./options.js";

// The customary bounds of the population stability index.
const [LITTLE_DRIFT, MUCH_DRIFT] = [0.1, 0.25];
const AT_THRESHOLD = ["accuracy", "precision", "recall"];

export async function evaluateTab(tab) {
  const { model, query, signal } = tab;
  const datasets = await datasetChoices(signal, query.get("dataset"));
  if (!datasets.length) {
    return empty(
      "There is no dataset to measure it on.",
      linkButton("Add one", href(["datasets"])),
    );
  }
  const dataset = select(datasets, query.get("dataset") ?? model.dataset);
  const filter = textInput(query.get("filter"));
  const options = predictionOptions(tab);

  async function evaluate(signal) {
    const rows = { dataset: dataset.value, filter: filter.value.trim() || undefined };
    const body = { ...rows, ...options.read() };
    remember(rows);
    const path = ["models", modelRef(model), "evaluate"];
    return evaluation(model, body, await send("POST", path, body, { signal }));
  }

  const answer = answerSlot(evaluate, signal);
  const fields = [
    field({ label: "Dataset", path: "dataset" }, dataset),
    field({ label: "Filter", hint: "Such as `sold >= '2015-01-01'`.", path: "filter" }, filter),
    options.element,
  ];
  const hint = `It needs the model's inputs and, for more than drift, ${model.target}.`;
  return [
    card(
      { title: "Measure it on a dataset", hint },
      form(
        answer.ask,
        { class: "stack", oninput: answer.clear },
        h("div", { class: "fields" }, fields),
        h("div", { class: "row" }, submitButton("Evaluate")),
      ),
    ),
    answer.element,
  ];
}

function evaluation(model, asked, { metrics, drift, warnings }) {
  const remarks = [
    asked.dataset === model.dataset && "This is the training dataset. Fitted rows flatter a model.",
    !metrics && `These rows have no ${model.target}, so there are no metrics.`,
  ];
  return [
    remarks.map((detail) => detail && notice({ detail }, "info")),
    notices(warnings),
    metrics && figures(model, asked, metrics),
    columns(
      drift?.length > 0 && driftCard(drift),
      metrics?.confusion && confusionCard("Confusion matrix", model.classes, metrics),
    ),
  ];
}

function figures(model, { interval, threshold = ownThreshold(model) }, metrics) {
  const [before, when] = model.validation_metrics
    ? [model.validation_metrics, "validation"]
    : [model.metrics, "training"];

  function note({ key, text }) {
    if (key === "coverage") return `by ${percent(interval)} intervals`;
    const isMoved = AT_THRESHOLD.includes(key) && threshold !== ownThreshold(model);
    if (isMoved) return `at a threshold of ${threshold}`;
    return Number.isFinite(before[key]) && `${text(before)} in ${when}`;
  }

  const figure = (one) => ({ label: one.label, value: one.text(metrics), note: note(one) });
  return stats(headlinesOf(model, metrics).map(figure));
}

function driftCard(rows) {
  const nameOf = (row) => row.input;
  const ownColumns = [
    { title: "Input", kind: "name", cell: nameOf },
    { title: "Change", cell: verdict },
    { title: "Index", kind: "number", cell: ({ psi }) => psi.toFixed(3) },
    barColumn(rows, ({ psi }) => psi, MUCH_DRIFT),
  ];
  const hint =
    "Each input's population stability index against training. " +
    "Chance alone makes it large on fewer than a few hundred rows.";
  const list = browsableTable({ label: "Drift", columns: ownColumns, rows, nameOf, size: 10 });
  return card({ title: "Drift", hint }, list);
}

function verdict({ psi }) {
  if (psi > MUCH_DRIFT) return badge("much", "bad");
  return psi < LITTLE_DRIFT ? badge("little", "good") : badge("some", "warn");
}
