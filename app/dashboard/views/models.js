// The list of models, each by its live version.

import { request } from "../lib/api.js";
import { modelRef } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { moment, number } from "../lib/format.js";
import { score } from "../lib/metrics.js";
import { go, href } from "../lib/routes.js";
import { field, form, submitButton, textInput } from "../parts/form.js";
import { empty, exampleBadge, link, linkButton, page } from "../parts/page.js";
import { listTable } from "../parts/table.js";

const COLUMNS = [
  { title: "Name", kind: "name", cell: nameCell },
  { title: "Live version", kind: "number optional", cell: ({ version }) => number(version) },
  { title: "Predicts", kind: "wraps optional", cell: ({ target }) => target },
  { title: "Inputs", kind: "number optional", cell: ({ inputs }) => number(inputs.length) },
  { title: "Training", kind: "wraps", cell: (model) => score(model, model.metrics) },
  { title: "Validation", kind: "optional", cell: (one) => score(one, one.validation_metrics) },
  { title: "Made", kind: "number optional", cell: (model) => moment(model.created_at) },
];

function nameCell({ name, run }) {
  return [link(name, href(["models", name])), run && exampleBadge({ id: run })];
}

export async function modelsView({ signal }) {
  const list = await listTable({ label: "Models", columns: COLUMNS, path: ["models"], signal });
  const train = linkButton("Train a model", href(["train"]), "primary");
  const subtitle = "Callers who name a model get its live version.";
  return page(
    { title: "Models", subtitle, actions: list && train },
    h("div", { class: "card" }, list ?? empty("No models yet. A successful run makes one.", train)),
    h("details", { class: "card" }, h("summary", {}, "Import a model"), importForm()),
  );
}

function importForm() {
  const file = h("input", { type: "file", accept: ".json,application/json" });
  const name = textInput("");

  async function importModel() {
    if (!file.files.length) throw new Error("Choose a file first.");
    const options = { query: { name: name.value.trim() }, body: file.files[0] };
    const model = await (await request("POST", ["models"], options)).json();
    go(href(["models", modelRef(model)]));
  }

  return form(
    importModel,
    { class: "stack" },
    h(
      "div",
      { class: "fields" },
      field({ label: "File", hint: "A model that was exported as JSON." }, file),
      field({ label: "Name", hint: "A name in use gets a new version.", path: "name" }, name),
    ),
    h("div", { class: "row" }, submitButton("Import")),
  );
}
