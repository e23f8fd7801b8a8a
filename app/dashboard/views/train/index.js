// The form for a run, beside the same request as curl. The address holds the request too.

import { get, nullIfGone, Problem, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { go, href, objectOption, remember } from "../../lib/routes.js";
import { curlBlock } from "../../parts/code.js";
import { datasetChoices } from "../../parts/datasets.js";
import { field, form, submitButton } from "../../parts/form.js";
import { card, empty, linkButton, notice, page } from "../../parts/page.js";
import { CONTROLS } from "./controls.js";
import { defaultsOf } from "./defaults.js";
import { sectionsFor } from "./fields.js";
import { isSet, requestOf, slipsIn, startingValue } from "./spec.js";

const TITLE = "New run";
const FRESH = { featurizer: { kind: "auto" } };

export async function trainView({ query, signal }) {
  const asked = objectOption(query, "spec") ?? { ...Object.fromEntries(query), ...FRESH };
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
    await runForm(sectionsFor(dataset, datasets), { ...asked, dataset: dataset.id }, signal),
  );
}

async function runForm(sections, start, signal) {
  const fields = sections.flatMap((section) => section.fields);
  const parts = new Map(fields.map((one) => [one.path, partOf(one, start)]));
  const control = (path) => parts.get(path).control;
  const defaults = defaultsOf(start.dataset, signal);
  const curl = h("div");
  let target = start.target;
  let task = null;

  const values = () => ({
    ...Object.fromEntries(fields.map(({ path }) => [path, control(path).read()])),
    task,
  });
  const request = () => requestOf(fields, values());

  function draw() {
    const now = values();
    for (const one of fields) parts.get(one.path).element.hidden = !one.when(now);
    fill(curl, curlBlock(["runs"], request()));
  }

  /** Asks the service what it would choose. Only Train reports a failure. */
  async function followDefaults() {
    const found = await defaults(request);
    task = found.task;
    for (const { path } of fields) {
      control(path).offer?.(path === "inputs" ? { ...found, target } : { target });
    }
    draw();
  }

  async function onchange() {
    if (signal.aborted) return;
    const { dataset, target: chosen } = values();
    if (target && chosen !== target) {
      for (const one of fields) if (one.aboutTarget) control(one.path).clear();
    }
    target = chosen;
    if (dataset !== start.dataset) {
      await changeDataset(dataset);
      return;
    }
    const keep = () =>
      signal.aborted || remember({ spec: JSON.stringify(request()), dataset: null });
    keep();
    await followDefaults().catch(draw);
    keep();
  }

  /**
   * Another dataset may have other columns, so the form is made anew. If it has the target, the
   * ticks stay, even default ones: a new version that read other inputs would break its callers.
   */
  async function changeDataset(id) {
    const other = await get(["datasets", id], { signal }).catch(() => null);
    const hasTarget = other?.columns.some(({ name }) => name === target) ?? true;
    const ticked = control("inputs").ticked();
    const inputs = hasTarget && target && ticked.length ? ticked : undefined;
    if (!signal.aborted) go(href(["train"], { spec: JSON.stringify({ ...request(), inputs }) }));
  }

  async function train() {
    await onchange();
    signal.throwIfAborted();
    const errors = slipsIn(fields, values());
    if (errors.length) throw new Problem({ errors });
    // Ticks are read against the defaults, so a run must not start without them.
    await followDefaults();
    const run = await send("POST", ["runs"], request());
    if (!signal.aborted) go(href(["runs", run.id]));
  }

  function section({ title, isFolded, fields: own }) {
    const elements = own.map(({ path }) => parts.get(path).element);
    const grid = h("div", { class: "fields" }, elements);
    if (!isFolded) return card({ title }, grid);
    const now = values();
    const open = own.some((one) => isSet(one, now));
    return h("details", { class: "card", open }, h("summary", {}, title), grid);
  }

  // A run may go live, so only its button starts one.
  function onkeydown(event) {
    if (event.key === "Enter" && event.target.matches("input, select")) event.preventDefault();
  }

  await followDefaults().catch(draw);
  const submit = h("div", { class: "row" }, submitButton("Train", "primary large"));
  return form(
    train,
    { class: "with-aside", oninput: draw, onchange, onkeydown },
    h("div", { class: "stack" }, sections.map(section)),
    h("aside", { class: "stack" }, submit, card({ title: "The same request" }, curl)),
  );
}

function partOf(one, request) {
  const control = CONTROLS[one.type](one, startingValue(one, request));
  control.element.id = `run-${one.path}`;
  return { control, element: field(one, control.element) };
}
