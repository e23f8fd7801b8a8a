// A prediction for one typed row.

import { get, send } from "../../lib/api.js";
import { hasIntervals, levelsOf, modelRef, precisionColumn } from "../../lib/describe.js";
import { fill, h } from "../../lib/dom.js";
import { clockText, count, timestamp } from "../../lib/format.js";
import { objectOption } from "../../lib/routes.js";
import { curlBlock } from "../../parts/code.js";
import { field, form, numberOrText, select, submitButton, textInput } from "../../parts/form.js";
import { card, columns, empty } from "../../parts/page.js";
import { answerSlot } from "./answer.js";
import { predictionOptions } from "./options.js";
import { prediction } from "./prediction.js";

const EXAMPLE_ROWS = 10;
const MOST_CHOICES = 200;

export async function predictTab(tab) {
  const { model, query, keep, signal } = tab;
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

  function keepRow() {
    keep({ row: JSON.stringify(typed()) });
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
  const hint = row && !shared && "Filled in from one of the dataset's first rows.";
  return [
    columns(
      card({ title: count(controls.length, "input"), hint }, rowForm),
      card({ title: "Prediction" }, answer.element),
    ),
    card({ title: "The same request" }, curl),
  ];
}

/** Only a convenience, so the dataset may be gone. */
async function exampleRow({ dataset, inputs }, signal) {
  if (!dataset) return null;
  const call = get(["datasets", dataset, "rows"], { query: { limit: EXAMPLE_ROWS }, signal });
  const gaps = (row) => d3.sum(inputs, ({ name }) => row[name] === null);
  return call.then(({ rows }) => d3.least(rows, gaps)).catch(() => null);
}

/** An interval from a weighted model depends on the row's own weight. */
function inputsOf(model) {
  const isInput = model.inputs.some(({ name }) => name === model.weights);
  const needsWeight = precisionColumn(model) && hasIntervals(model) && !isInput;
  return [...model.inputs, ...(needsWeight ? [{ name: model.weights, type: "number" }] : [])];
}

function inputControl(input, value) {
  const { name, type, reading } = input;
  // Where training had decimal commas, 1.400 may be 1400, so the service reads what is typed.
  const hasCommas = reading?.formatted && reading.decimal === ",";

  function text(one) {
    const plain = clockText(one, reading?.format) ?? String(one ?? "");
    if (typeof one === "number" && hasCommas) return plain.replace(".", ",");
    // Without its Z, midnight would be a time with no zone, which such a model refuses.
    return type === "timestamp" && reading?.zone !== "offset" ? timestamp(plain) : plain;
  }

  const levels = levelsOf(input);
  // A link's value is never swapped for a gap because the model has not seen it.
  const isChosen =
    levels?.length <= MOST_CHOICES && ["", ...levels.map(text)].includes(text(value));
  const control = isChosen
    ? select([["", "(missing)"], ...levels.map(text)], text(value))
    : textInput(text(value));

  function read() {
    if (control.value.trim() === "") return null;
    if (isChosen) return levels[control.selectedIndex - 1];
    return type === "number" && !hasCommas ? numberOrText(control.value) : control.value;
  }

  const words = { label: name, hint: !isChosen && seenHint(input, text), path: `rows.0.${name}` };
  return { name, read, element: field(words, control) };
}

/** `text(value)` writes a value as the field takes it, so that a hint can be copied into it. */
function seenHint({ min, max, earliest, latest, levels, reading }, text) {
  const short = (value) =>
    Number.isInteger(value) || reading?.format ? value : Number(value.toPrecision(7));
  if (earliest) return `Seen: ${text(earliest)} to ${text(latest)}`;
  if (min !== undefined) return `Seen: ${text(short(min))} to ${text(short(max))}`;
  return levels && `Seen: ${count(levels.length, "level")}, such as ${levels[0]}`;
}
