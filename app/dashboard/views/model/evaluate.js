// How a model does on a dataset: its metrics, where it is wrong, and how its inputs have moved.

import { confusionCard } from "../../charts/confusion.js";
import { h, newId } from "../../lib/dom.js";
import { percent } from "../../lib/format.js";
import { href, SHOWN } from "../../lib/routes.js";
import { datasetChoices } from "../../parts/datasets.js";
import { evaluationFigures } from "../../parts/figures.js";
import { field, form, select, submitButton, textInput } from "../../parts/form.js";
import { card, columns, empty, linkButton, notice, notices } from "../../parts/page.js";
import { answerSlot } from "./answer.js";
import { driftCards, evaluated, liftCard, segmentsCard, weakSpotsCard } from "./findings.js";
import { ownThreshold, predictionOptions } from "./options.js";

const AT_THRESHOLD = ["accuracy", "precision", "recall"];

export async function evaluateTab(tab) {
  const { model, query, keep, signal } = tab;
  const datasets = await datasetChoices(signal, query.get("dataset"));
  if (!datasets.length) {
    return empty(
      "There is no dataset to measure it on.",
      linkButton("Add one", href(["datasets"])),
    );
  }
  const dataset = select(datasets, query.get("dataset") ?? model.dataset);
  const filter = textInput(query.get("filter"));
  const names = [...model.inputs.map(({ name }) => name), model.target, "prediction"];
  const suggestions = h(
    "datalist",
    { id: newId() },
    names.map((value) => h("option", { value })),
  );
  const by = textInput(query.get("by"), { list: suggestions.id });
  const options = predictionOptions(tab);

  async function evaluate(signal) {
    const typed = (input) => input.value.trim() || undefined;
    const chosen = { dataset: dataset.value, filter: typed(filter), by: typed(by) };
    const asked = { ...chosen, ...options.read() };
    keep(chosen);
    return evaluation(model, asked, await evaluated(model, asked, signal), segmentBy);
  }

  function segmentBy(name) {
    by.value = name;
    request.requestSubmit();
  }

  const answer = answerSlot(evaluate, signal);
  const fields = [
    field({ label: "Dataset", path: "dataset" }, dataset),
    field({ label: "Filter", hint: "Such as `sold >= '2015-01-01'`.", path: "filter" }, filter),
    field({ label: "Segment by", hint: "A column, or such as `month(sold)`.", path: "by" }, by),
    options.element,
  ];
  const request = form(
    answer.ask,
    { class: "stack", oninput: answer.clear },
    h("div", { class: "fields" }, fields, suggestions),
    h("div", { class: "row" }, submitButton("Evaluate")),
  );
  // A link that names a dataset restores its answer. The form must be on the page to be sent.
  if (query.has("dataset")) addEventListener(SHOWN, () => request.requestSubmit(), { signal });
  const hint = `It needs the model's inputs and, for more than drift, ${model.target}.`;
  return [card({ title: "Measure it on a dataset", hint }, request), answer.element];
}

function evaluation(model, asked, found, segmentBy) {
  const { metrics, warnings } = found;
  const isUnjudged = warnings.some(({ code }) => code === "no_rows");
  const remarks = [
    asked.dataset === model.dataset && "This is the training dataset. Fitted rows flatter a model.",
    !metrics && !isUnjudged && `These rows have no ${model.target}, so there are no metrics.`,
  ];
  return [
    remarks.map((detail) => detail && notice({ detail }, "info")),
    notices(warnings),
    metrics && evaluationFigures(model, metrics, (key) => optionNote(model, asked, key)),
    segmentsCard(model, found, asked.by),
    columns(weakSpotsCard(model, found, segmentBy), liftCard(model, found)),
    metrics?.confusion && confusionCard("Confusion matrix", model.classes, metrics),
    columns(driftCards(found)),
  ];
}

/** A metric that depends on the request's options cannot be set beside the model's own. */
function optionNote(model, { interval, threshold = ownThreshold(model) }, key) {
  if (key === "coverage") return `by ${percent(interval)} intervals`;
  const isMoved = AT_THRESHOLD.includes(key) && threshold !== ownThreshold(model);
  return isMoved ? `at a threshold of ${threshold}` : null;
}
