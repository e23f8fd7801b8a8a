// Uploading, and the list of datasets.

import { datasetName } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { moment, number } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { card, link, page } from "../parts/page.js";
import { listTable } from "../parts/table.js";
import { uploadForm } from "../parts/upload.js";

const COLUMNS = [
  {
    title: "Name",
    kind: "name",
    cell: (one) => link(datasetName(one), href(["datasets", one.id])),
  },
  { title: "Rows", kind: "number", cell: (one) => number(one.rows) },
  { title: "Columns", kind: "number", cell: (one) => number(one.columns.length) },
  { title: "Uploaded", kind: "number optional", cell: (one) => moment(one.created_at) },
  {
    title: h("span", { class: "unseen" }, "Actions"),
    kind: "number",
    cell: (one) => link("Train", href(["train"], { dataset: one.id })),
  },
];
const STEPS = [
  ["Upload a table", "One row for each example, with a column that you want to predict."],
  ["Train a model", "Choose that column, and watch the cost fall."],
  ["Predict", "Check the fit, then ask it about new rows, here or over HTTP."],
];

export async function datasetsView({ signal }) {
  const list = await listTable({ label: "Datasets", columns: COLUMNS, path: ["datasets"], signal });
  return page(
    { title: "Datasets", subtitle: "The tables that models learn from." },
    h("div", { class: "card" }, uploadForm({ signal })),
    list ? h("div", { class: "card" }, list) : firstSteps(),
  );
}

function firstSteps() {
  const step = ([title, text]) =>
    h("li", {}, h("strong", {}, title), h("p", { class: "muted" }, text));
  return card({ title: "No datasets yet" }, h("ol", { class: "steps" }, STEPS.map(step)));
}
