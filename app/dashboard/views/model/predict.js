// Predictions for one typed row, or for a file of rows.

import { get, request, send } from "../../lib/api.js";
import { hasIntervals, modelRef } from "../../lib/describe.js";
import { fill, h, saveFile } from "../../lib/dom.js";
import { cellNumber, count, timestamp } from "../../lib/format.js";
import { objectOption, remember } from "../../lib/routes.js";
import { curlBlock } from "../../parts/code.js";
import { field, form, numberOrText, select, submitButton, textInput } from "../../parts/form.js";
import { card, columns, empty } from "../../parts/page.js";
import { prediction } from "./prediction.js";

const INTERVAL = 0.95;

export async function predictTab({ model, query, signal }) {
  const shared = objectOption(query, "row");
  const row = shared ?? (await exampleRow(model, signal));
  const values = new Map(Object.entries(row ?? {}));
  const controls = inputsOf(model).map((input) => inputControl(input, values.get(input.name)));
  const result = h("div", { role: "status" }, empty("Press Predict to see the answer."));
  const curl = h("div");

  function body() {
    return {
      model: modelRef(model),
      rows: [Object.fromEntries(controls.map(({ name, read }) => [name, read()]))],
      interval: hasIntervals(model) ? INTERVAL : undefined,
      explain: model.classes?.length > 2 ? undefined : true,
    };
  }

  async function predict() {
    const sent = body();
    remember({ row: JSON.stringify(sent.rows[0]) });
    // An answer for other inputs must not stay beside an error.
    fill(result, empty("No answer yet."));
    fill(result, prediction(model, await send("POST", ["predict"], sent, { signal }), INTERVAL));
  }

  const showCurl = () => fill(curl, curlBlock(["predict"], body()));
  const rowForm = form(
    predict,
    { class: "stack", oninput: showCurl },
    h(
      "div",
      { class: "fields scrolls" },
      controls.map(({ element }) => element),
    ),
    h("div", { class: "row" }, submitButton("Predict")),
  );
  showCurl();
  // A shared link shows its answer, once the form is on the page.
  if (shared) setTimeout(() => rowForm.isConnected && rowForm.requestSubmit());
  const hint = row && !shared && "Filled in from the dataset's first row.";
  return [
    columns(
      card({ title: count(controls.length, "input"), hint }, rowForm),
      card({ title: "Prediction" }, result),
    ),
    columns(card({ title: "The same request" }, curl), fileCard(model, signal)),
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
  const control = levels
    ? select([["", "(missing)"], ...levels.map(String)], String(value ?? ""))
    : textInput(type === "timestamp" ? timestamp(String(value ?? "")) : value);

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

function fileCard(model, signal) {
  const input = h("input", { type: "file" });

  async function predictFile() {
    const [file] = input.files;
    if (!file) throw new Error("Choose a file first.");
    const query = { model: modelRef(model) };
    const headers = { Accept: "text/csv", "Content-Type": "application/octet-stream" };
    const options = { query, headers, body: file, signal };
    const answer = await request("POST", ["predict", "file"], options);
    saveFile(await answer.blob(), `${model.name}-predictions.csv`);
  }

  return card(
    { title: "Predict a whole file", hint: "You get its rows back as CSV, with the predictions." },
    form(
      predictFile,
      { class: "stack" },
      field({ label: "File of rows" }, input),
      h("div", { class: "row" }, submitButton("Download predictions", "")),
    ),
  );
}
