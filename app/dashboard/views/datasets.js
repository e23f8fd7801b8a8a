// Uploading, and the list of datasets.

import { datasetName, isExample } from "../lib/describe.js";
import { fill, h } from "../lib/dom.js";
import { moment, number, shortId } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { originOf } from "../parts/datasets.js";
import { badge, card, errorNotice, exampleBadge, link, page } from "../parts/page.js";
import { listTable } from "../parts/table.js";
import { UPLOADED, uploadForm } from "../parts/upload.js";

const COLUMNS = [
  { title: "Id", kind: "optional", cell: (one) => h("code", {}, shortId(one.id)) },
  { title: "Origin", kind: "optional muted", cell: (one) => originOf(one) ?? "uploaded" },
  { title: "Rows", kind: "number", cell: (one) => number(one.rows) },
  { title: "Columns", kind: "number", cell: (one) => number(one.columns.length) },
  { title: "Created", kind: "number optional", cell: (one) => moment(one.created_at) },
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
  const [steps, slot] = [h("div"), h("div", { class: "card" })];

  async function showList() {
    const seen = [];
    const onItems = (items) => seen.push(...items);
    const name = { title: "Name", kind: "name", cell: (one) => nameCell(one, seen) };
    const columns = [name, ...COLUMNS];
    const path = ["datasets"];
    const list = await listTable({ label: "Datasets", columns, path, signal, onItems });
    fill(slot, list).hidden = !list;
    steps.hidden = !seen.every(isExample);
    fill(steps, !steps.hidden && firstSteps(seen[0]));
  }

  const refresh = () => showList().catch((error) => fill(slot, errorNotice(error)));
  addEventListener(UPLOADED, refresh, { signal });
  await showList();
  return page(
    { title: "Datasets", subtitle: "The tables that models learn from." },
    steps,
    h("div", { class: "card" }, uploadForm({ signal })),
    slot,
  );
}

/** A name stands for the newest dataset that has it, so the others are marked. */
function nameCell(dataset, seen) {
  const isOlder = dataset.name && seen.find((one) => one.name === dataset.name) !== dataset;
  const name = link(datasetName(dataset), href(["datasets", dataset.id]));
  return [name, exampleBadge(dataset), isOlder && [" ", badge("older")]];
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
