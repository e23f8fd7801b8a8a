// The form for a run, beside the same request as curl. The address holds the request too.

import { get, nullIfGone, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { go, href, objectOption, remember } from "../../lib/routes.js";
import { curlBlock } from "../../parts/code.js";
import { datasetChoices } from "../../parts/datasets.js";
import { field, form, submitButton } from "../../parts/form.js";
import { card, empty, linkButton, notice, page } from "../../parts/page.js";
import { CONTROLS } from "./controls.js";
import { sectionsFor } from "./fields.js";
import { isInUse, specOf, startingValue } from "./spec.js";

const TITLE = "New run";

export async function trainView({ query, signal }) {
  const asked = objectOption(query, "spec") ?? Object.fromEntries(query);
  const load = (id) => id && get(["datasets", id], { signal }).catch(nullIfGone);
  const wanted = await load(asked.dataset);
  const datasets = await datasetChoices(signal, wanted?.id, asked.validation?.dataset);
  const dataset = wanted || (await load(datasets[0]?.[0]));
  if (!dataset) {
    const upload = linkButton("Upload a table", href(["datasets"]), "primary");
    return page({ title: TITLE }, empty("A run needs a dataset, and there is none yet.", upload));
  }
  const gone = "The dataset in this link has been deleted, so the newest one is chosen.";
  return page(
    { title: TITLE, subtitle: "Only the dataset and the target are needed." },
    asked.dataset && !wanted && notice({ detail: gone }),
    runForm(sectionsFor(dataset, datasets), { ...asked, dataset: dataset.id }, signal),
  );
}

function runForm(sections, start, signal) {
  const fields = sections.flatMap((section) => section.fields);
  const parts = new Map(fields.map((one) => [one.path, partOf(one, start)]));
  const curl = h("div");

  /** Shows the fields that are in use, and returns the request. */
  function refresh() {
    const read = (path, others) => parts.get(path).control.read(others);
    const taken = { target: read("target"), weights: read("weights") };
    const values = Object.fromEntries(fields.map(({ path }) => [path, read(path, taken)]));
    for (const one of fields) parts.get(one.path).element.hidden = !isInUse(one, values);
    return specOf(fields, values);
  }

  const showCurl = () => fill(curl, curlBlock(["runs"], refresh()));

  function onchange() {
    if (signal.aborted) return;
    const spec = refresh();
    // Another dataset has other columns, so the form is made anew.
    if (spec.dataset === start.dataset) remember({ spec: JSON.stringify(spec), dataset: null });
    else go(href(["train"], { spec: JSON.stringify({ ...spec, inputs: undefined }) }));
  }

  async function train() {
    onchange();
    const run = await send("POST", ["runs"], refresh());
    if (!signal.aborted) go(href(["runs", run.id]));
  }

  function section({ title, isFolded, fields: own }) {
    const grid = h(
      "div",
      { class: "fields" },
      own.map(({ path }) => parts.get(path).element),
    );
    if (!isFolded) return card({ title }, grid);
    const open = own.some(({ path }) => path in startingRequest && path !== "task");
    return h("details", { class: "card", open }, h("summary", {}, title), grid);
  }

  const startingRequest = refresh();
  showCurl();
  const submit = h("div", { class: "row" }, submitButton("Train", "primary large"));
  return form(
    train,
    { class: "with-aside", oninput: showCurl, onchange },
    h("div", { class: "stack" }, sections.map(section)),
    h("aside", { class: "stack" }, submit, card({ title: "The same request" }, curl)),
  );
}

function partOf(one, spec) {
  const control = CONTROLS[one.type](one, startingValue(one, spec));
  control.element.id = `run-${one.path}`;
  return { control, element: field(one, control.element) };
}
