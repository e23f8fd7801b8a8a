// A model to take away, as a table, as SQL or as JSON.

import { request } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { h, saveFile } from "../../lib/dom.js";
import { codeBlock } from "../../parts/code.js";
import { checkbox, field, form, numberOrText, select, submitButton, textInput } from "../../parts/form.js";
import { card } from "../../parts/page.js";
import { answerSlot } from "./answer.js";
import { ownThreshold } from "./options.js";

const DIALECTS = [
  ["postgresql", "PostgreSQL"],
  ["sqlite", "SQLite"],
];

const SCORECARD = [
  { path: "points", label: "Points that halve the odds", hint: "Give 20 for a usual scorecard." },
  { path: "base_points", label: "Base score", usual: 600 },
  { path: "base_odds", label: "Odds against, at the base score", usual: 50 },
];

export function exportTab({ model, signal }) {
  return [sqlCard(model, signal), tableCard(model, signal), jsonCard(model, signal)];
}

function exported(model, query, signal) {
  return request("GET", ["models", modelRef(model), "export"], { query, signal });
}

function sqlCard(model, signal) {
  const dialect = select(DIALECTS);
  const table = textInput("input");
  const probabilities = model.classes && checkbox(false);
  const explain = checkbox(false);

  async function sql(signal) {
    const query = {
      format: "sql",
      dialect: dialect.value,
      table: table.value.trim(),
      probabilities: probabilities?.checked || null,
      explain: explain.checked ? "inputs" : null,
    };
    return codeBlock(await (await exported(model, query, signal)).text(), "The model as SQL");
  }

  const answer = answerSlot(sql, signal);
  const fields = [
    field({ label: "Dialect", path: "dialect" }, dialect),
    field({ label: "Table", path: "table" }, table),
    probabilities && field({ label: "Add each class's probability" }, probabilities),
    field({ label: "Add each effect's contribution" }, explain),
  ];
  const threshold = `, at the model's own threshold of ${ownThreshold(model)}`;
  const where = model.classes?.length === 2 ? threshold : "";
  return card(
    { title: "SQL", hint: `A query that predicts inside your own database${where}.` },
    form(
      answer.ask,
      { class: "stack", oninput: answer.clear },
      h("div", { class: "fields" }, fields),
      h("div", { class: "row" }, submitButton("Show SQL", "")),
    ),
    answer.element,
  );
}

function tableCard(model, signal) {
  const scale = (model.classes?.length === 2 ? SCORECARD : []).map(({ usual, ...words }) => ({
    words,
    input: textInput("", { placeholder: usual }),
  }));

  async function save() {
    const typed = scale.filter(({ input }) => input.value.trim());
    const options = typed.map(({ words, input }) => [words.path, numberOrText(input.value)]);
    const query = { format: "table", ...Object.fromEntries(options) };
    const answer = await exported(model, query, signal);
    saveFile(await answer.blob(), `${model.name}-${model.version}.csv`);
  }

  const fields = scale.map(({ words, input }) => field(words, input));
  return card(
    { title: "CSV", hint: "A row for each level, band or knot, for people to apply by hand." },
    form(
      save,
      { class: "stack" },
      fields.length > 0 && h("div", { class: "fields" }, fields),
      h("div", { class: "row" }, submitButton("Download CSV", "")),
    ),
  );
}

function jsonCard(model, signal) {
  const diagnostics = checkbox(false);

  async function save() {
    const answer = await exported(model, { diagnostics: diagnostics.checked }, signal);
    saveFile(await answer.blob(), `${model.name}-${model.version}.json`);
  }

  const hint = "They hold a sample of the training rows.";
  return card(
    { title: "JSON", hint: "The whole model, which another fitline service can import." },
    form(
      save,
      { class: "stack" },
      field({ label: "With its diagnostics", hint }, diagnostics),
      h("div", { class: "row" }, submitButton("Download JSON", "")),
    ),
  );
}
