// Uploading, and the list of datasets.

import { datasetName, isExample } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { moment, number } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { card, exampleBadge, link, page } from "../parts/page.js";
import { listTable } from "../parts/table.js";
import { uploadForm } from "../parts/upload.js";

const COLUMNS = [
  {
    title: "Name",
    kind: "name",
    cell: (one) => [link(datasetName(one), href(["datasets", one.id])), exampleBadge(one)],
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
  ["Train a model", "Choose that column, and press Train."],
  ["Predict", "Check the fit, then ask it about new rows, here or over HTTP."],
];

export async function datasetsView({ signal }) {
  const seen = [];
  const onItems = (items) => seen.push(...items);
  const path = ["datasets"];
  const list = await listTable({ label: "Datasets", columns: COLUMNS, path, signal, onItems });
  return page(
    { title: "Datasets", subtitle: "The tables that models learn from." },
    seen.every(isExample) && firstSteps(seen[0]),
    h("div", { class: "card" }, uploadForm({ signal })),
    list && h("div", { class: "card" }, list),
  );
}

function firstSteps(example) {
  const step = ([title, text]) =>
    h("li", {}, h("strong", {}, title), h("p", { class: "muted" }, text));
  const hint = example && [
    `Or look around first: ${datasetName(example)} is an example of made-up rows, with `,
    link("a run and its model", href(["runs"], { dataset: example.id })),
    ".",
  ];
  return card({ title: "First steps", hint }, h("ol", { class: "steps" }, STEPS.map(step)));
}
