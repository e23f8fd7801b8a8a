// A prediction for one typed row.

import { get, send } from "../../lib/api.js";
import { hasIntervals, modelRef } from "../../lib/describe.js";
import { fill, h } from "../../lib/dom.js";
import { cellNumber, count, timestamp } from "../../lib/format.js";
import { objectOption, remember } from "../../lib/routes.js";
import { curlBlock } from "../../parts/code.js";
import { field, form, numberOrText, select, submitButton, textInput } from "../../parts/form.js";
import { card, columns, empty } from "../../parts/page.js";
import { answerSlot } from "./answer.js";
import { predictionOptions } from "./options.js";
import { prediction } from "./prediction.js";

export async function predictTab(tab) {
  const { model, query, signal } = tab;
  const shared = objectOption(query, "row");
  const row = shared ?? (await exampleRow(model, signal));
  const values = new Map(Object.entries(row ?? {}));
  const controls = inputsOf(model).map((input) => inputControl(input, values.get(input.name)));
  const options = predictionOptions(tab);
  const answer = answerSlot(predict, signal, empty("Press Predict to see the answer."));
  const curl = h("div");
  let explain = "inputs";

  const typed = () => Object.fromEntries(controls.map(({ name, read }) => [name, read()]));
  const body = () => ({ model: modelRef(model), rows: [typed()], ...options.read(), explain });
  const showCurl = () => fill(curl, curlBlock(["predict"], body()));

  // The address names the version, so that a copy of it gives the same answer after a promotion.
  function keepRow() {
    remember({ row: JSON.stringify(typed()) }, ["models", modelRef(model), "predict"]);
    showCurl();
  }

  async function predict(signal) {
    keepRow();
    const sent = body();
    try {
      return prediction(model, sent, await send("POST", ["predict"], sent, { signal }));
    } catch (error) {
      if (error.code !== "no_effects") throw error;
      // A model from fitline 0.1 whose rows are gone can still be explained by feature.
      explain = true;
      return predict(signal);
    }
  }

  function oninput() {
    answer.clear();
    keepRow();
  }

  const rowForm = form(
    answer.ask,
    { class: "stack", oninput },
    h(
      "div",
      { class: "fields scrolls" },
      controls.map(({ element }) => element),
    ),
    options.element,
    h("div", { class: "row" }, submitButton("Predict")),
  );
  showCurl();
  // A shared link shows its answer, once the form is on the page.
  if (shared) setTimeout(() => rowForm.isConnected && rowForm.requestSubmit());
  const hint = row && !shared && "Filled in from the dataset's first row.";
  return [
    columns(
      card({ title: count(controls.length, "input"), hint }, rowForm),
      card({ title: "Prediction" }, answer.element),
    ),
    card({ title: "The same request" }, curl),
  ];
}

/** Only a convenience, so the dataset may be gone. */
async function exampleRow({ dataset }, signal) {
  if (!dataset) return null;
  const call = get(["datasets", dataset, "rows"], { query: { limit: 1 }, signal });
  return call.then(({ rows }) => rows[0]).catch(() => null);
}

/** An interval from a weighted model depends on the row's own weight. */
function inputsOf(model) {
  const isInput = model.inputs.some(({ name }) => name === model.weights);
  const needsWeight = model.weights && hasIntervals(model) && !isInput;
  return [...model.inputs, ...(needsWeight ? [{ name: model.weights, type: "number" }] : [])];
}

function inputControl(input, value) {
  const { name, type } = input;
  const levels = input.levels ?? (type === "boolean" ? [false, true] : null);
  const text = (one) => (type === "timestamp" ? timestamp(String(one ?? "")) : String(one ?? ""));
  const control = levels
    ? select([["", "(missing)"], ...levels.map(text)], text(value))
    : textInput(text(value));

  function read() {
    if (control.value.trim() === "") return null;
    if (levels) return levels[control.selectedIndex - 1];
    return type === "number" ? numberOrText(control.value) : control.value;
  }

  const words = { label: name, hint: !levels && rangeHint(input), path: `rows.0.${name}` };
  return { name, read, element: field(words, control) };
}

function rangeHint({ min, max, earliest, latest }) {
  if (earliest) return `Seen: ${earliest.slice(0, 10)} to ${latest.slice(0, 10)}`;
  return min === undefined ? null : `Seen: ${cellNumber(min)} to ${cellNumber(max)}`;
}
