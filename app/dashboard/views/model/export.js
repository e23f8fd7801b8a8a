// A model to take away, as JSON or as SQL.

import { request } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { fill, h, saveFile } from "../../lib/dom.js";
import { codeBlock } from "../../parts/code.js";
import { field, form, select, submitButton, textInput } from "../../parts/form.js";
import { card } from "../../parts/page.js";

const DIALECTS = [
  ["postgresql", "PostgreSQL"],
  ["sqlite", "SQLite"],
];

export function exportTab({ model, signal }) {
  const exported = (query) =>
    request("GET", ["models", modelRef(model), "export"], { query, signal });
  const dialect = select(DIALECTS);
  const table = textInput("input");
  const sql = h("div");

  async function showSql() {
    fill(sql);
    const query = { format: "sql", dialect: dialect.value, table: table.value.trim() };
    fill(sql, codeBlock(await (await exported(query)).text(), "The model as SQL"));
  }

  async function saveJson() {
    const answer = await exported({ format: "json" });
    saveFile(await answer.blob(), `${model.name}-${model.version}.json`);
  }

  const fields = [
    field({ label: "Dialect", path: "dialect" }, dialect),
    field({ label: "Table", path: "table" }, table),
  ];
  const submit = (text) => h("div", { class: "row" }, submitButton(text, ""));
  return [
    card(
      { title: "SQL", hint: "A query that predicts inside your own database." },
      form(showSql, { class: "stack" }, h("div", { class: "fields" }, fields), submit("Show SQL")),
      sql,
    ),
    card(
      { title: "JSON", hint: "The whole model, which another fitline service can import." },
      form(saveJson, { class: "stack" }, submit("Download JSON")),
    ),
  ];
}
