// Predictions for each row of a file, and a count of how they went.

import { request } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { fill, h, saveFile } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { checkbox, field, form, select, submitButton } from "../../parts/form.js";
import { card, notice, stats, withCode } from "../../parts/page.js";
import { readingOptions } from "../../parts/reading-options.js";
import { table } from "../../parts/table.js";
import { answerSlot } from "./answer.js";
import { predictionOptions } from "./options.js";

const MOST_EXAMPLES = 5;
const HEADERS = { Accept: "text/csv", "Content-Type": "application/octet-stream" };

export function fileTab(tab) {
  const { model, signal } = tab;
  const options = predictionOptions(tab);
  const reading = readingOptions();
  const probabilities = model.classes && checkbox(true);
  const reasons = select([["", "None"], "1", "2", "3", "4", "5"]);
  const explain = checkbox(false);
  const input = h("input", { type: "file", onchange });
  const cleared = h("div", { role: "status" });
  let chosenName = null;

  // Another file may be written in another way, and would then be misread in silence.
  function onchange() {
    const name = input.files[0]?.name ?? chosenName;
    const isStale = chosenName && name !== chosenName && Object.keys(reading.read()).length > 0;
    const detail = `The reading options were for ${chosenName}, so they were cleared.`;
    fill(cleared, isStale ? notice({ detail }, "info") : null);
    if (isStale) reading.set({});
    chosenName = name;
  }

  async function score(signal) {
    const [file] = input.files;
    if (!file) throw new Error("Choose a file first.");
    const query = {
      model: modelRef(model),
      probabilities: probabilities?.checked,
      reasons: reasons.value || null,
      explain: explain.checked ? "inputs" : null,
      ...options.read(),
      ...reading.read(),
    };
    const call = { query, headers: HEADERS, body: file, signal };
    const scored = await (await request("POST", ["predict", "file"], call)).blob();
    const tally = await tallyOf(scored);
    signal.throwIfAborted();
    saveFile(scored, `${model.name}-${model.version}-predictions.csv`);
    return summary(tally);
  }

  const answer = answerSlot(score, signal);
  const fields = [
    field({ label: "File of rows" }, input),
    options.element,
    probabilities && field({ label: "Add each class's probability" }, probabilities),
    field({ label: "Reasons", hint: "The effects that raise a prediction most." }, reasons),
    field({ label: "Add each effect's contribution" }, explain),
  ];
  return [
    card(
      { title: "Score a file", hint: "You get its rows back as CSV, with the predictions." },
      form(
        answer.ask,
        { class: "stack", oninput: answer.clear },
        h("div", { class: "fields" }, fields),
        cleared,
        reading.element,
        h("div", { class: "row" }, submitButton("Download predictions")),
      ),
    ),
    answer.element,
  ];
}

/** The answer's last two columns are `error` and `warning`. */
async function tallyOf(csv) {
  const [failed, warned] = [0, 1].map(() => ({ count: 0, examples: [] }));
  let row = -2; // The header is row -1, as rows are numbered from 0.
  for await (const lines of wholeLines(csv)) {
    d3.csvParseRows(lines, (cells) => {
      const [error, warning] = cells.slice(-2);
      if (++row < 0 || !(error || warning)) return;
      const kind = error ? failed : warned;
      if (++kind.count <= MOST_EXAMPLES) kind.examples.push({ row, text: error || warning });
    });
  }
  return { scored: row + 1 - failed.count, failed, warned };
}

/** In pieces, as a file may be longer than any string can be. None ends within quotes. */
async function* wholeLines(csv) {
  const reader = csv.stream().pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done;) {
    const text = rest + piece.value;
    const end = text.lastIndexOf("\n") + 1;
    const isQuoted = text.slice(0, end).split('"').length % 2 === 0;
    if (!isQuoted) yield text.slice(0, end);
    rest = isQuoted ? text : text.slice(end);
  }
  yield rest;
}

function summary({ scored, failed, warned }) {
  return [
    stats([
      { label: "Scored", value: number(scored), note: "have a prediction" },
      { label: "Failed", value: number(failed.count), note: "have none" },
      { label: "Warned", value: number(warned.count), note: "have one that deserves doubt" },
    ]),
    examplesCard("Rows that failed", "error", failed),
    examplesCard("Rows with warnings", "warning", warned),
  ];
}

function examplesCard(title, column, { count, examples }) {
  const columns = [
    { title: "Row", kind: "pick", cell: ({ row }) => number(row) },
    { title: "Why", kind: "wraps", cell: ({ text }) => withCode(text) },
  ];
  const rest = count > examples.length ? ` The file's \`${column}\` column has the rest.` : "";
  const hint = withCode(`Rows are numbered from 0.${rest}`);
  return count > 0 && card({ title, hint }, table(title, columns, examples));
}
