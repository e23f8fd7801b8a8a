// One dataset: how it was read, its columns and its rows.

import { get, send } from "../../lib/api.js";
import { datasetName } from "../../lib/describe.js";
import { h } from "../../lib/dom.js";
import { count, moment } from "../../lib/format.js";
import { go, href } from "../../lib/routes.js";
import { deleteButton, formDialog } from "../../parts/confirm.js";
import { originOf } from "../../parts/datasets.js";
import { field, textInput } from "../../parts/form.js";
import { button, card, exampleBadge, linkButton, page } from "../../parts/page.js";
import { uploadForm } from "../../parts/upload.js";
import { filterRows } from "./changes.js";
import { columnsTable } from "./columns.js";
import { notesCard } from "./notes.js";
import { rowsCard } from "./rows.js";

export async function datasetView({ parts: [id], query, signal }) {
  const dataset = await get(["datasets", id], { signal });
  const subtitle = [
    count(dataset.rows, "row"),
    count(dataset.columns.length, "column"),
    moment(dataset.created_at),
    originOf(dataset),
    h("code", {}, id),
  ];
  const actions = [
    linkButton("Train a model", href(["train"], { dataset: id }), "primary"),
    linkButton("Its runs", href(["runs"], { dataset: id })),
    button("Filter rows", () => filterRows(dataset)),
    button("Rename", () => rename(dataset)),
    deleteButton({
      name: datasetName(dataset),
      consequence: "Its rows cannot be brought back. Its models and extensions keep working.",
      path: ["datasets", id],
      next: href(["datasets"]),
    }),
  ];
  const moreHint = "Makes a new dataset of these rows and the file's. This one stays as it is.";
  return page(
    { title: datasetName(dataset), badge: exampleBadge(dataset), subtitle, actions },
    notesCard(dataset),
    await rowsCard(dataset, Number(query.get("row")) || 0, signal),
    card(
      { title: "Columns", hint: "A dot marks the mean, between the least and the greatest." },
      columnsTable(dataset),
    ),
    card({ title: "Add rows", hint: moreHint }, uploadForm({ base: dataset, signal })),
  );
}

function rename({ id, name }) {
  const input = textInput(name, { autofocus: true });
  const save = () => send("PATCH", ["datasets", id], { name: input.value }).then(() => go());
  const hint = "Its id, its rows and its runs stay as they are.";
  const words = { title: "Name this dataset", label: "Save" };
  formDialog(words, save, field({ label: "Name", hint, path: "name" }, input));
}
