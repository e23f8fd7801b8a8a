// A page to hand to a colleague: what the model predicts, how well, why, and where it is weak.

import { drawAll } from "../../charts/chart.js";
import { confusionCard } from "../../charts/confusion.js";
import { get, nullIfGone } from "../../lib/api.js";
import { datasetName, levelsOf, modelRef } from "../../lib/describe.js";
import { fill, h, saveFile } from "../../lib/dom.js";
import {
  cellNumber,
  clockText,
  count,
  DAY_MS,
  moment,
  NONE,
  number,
  percent,
} from "../../lib/format.js";
import { familyName, fittedTarget } from "../../lib/scales.js";
import { datasetChoices } from "../../parts/datasets.js";
import { evaluationFigures, modelFigures } from "../../parts/figures.js";
import { field, select } from "../../parts/form.js";
import { button, card, columns, errorNotice, loading, notice } from "../../parts/page.js";
import { table } from "../../parts/table.js";
import { effectCard, fetchEffects, importanceCard } from "./effect-cards.js";
import {
  driftColumns,
  evaluated,
  hasMoved,
  liftCard,
  targetCard,
  movedCard,
  weakSpotsCard,
} from "./findings.js";

const [RANKED_EFFECTS, DRAWN_EFFECTS, LISTED_INPUTS, LISTED_LEVELS] = [12, 6, 40, 6];

export async function reportTab({ model, run, query, keep, signal }) {
  const findDataset = (id) => id && get(["datasets", id], { signal }).catch(nullIfGone);
  const usual = run?.spec.validation?.dataset ?? model.dataset;
  const [trained, newest, effects] = await Promise.all([
    findDataset(model.dataset),
    datasetChoices(signal, query.get("dataset"), usual),
    effectsSection(model, signal),
  ]);
  // The model's own dataset may be too old for the list to know its name, or be deleted.
  const choices = newest.flatMap(([id, label, name]) => {
    if (id !== model.dataset || name) return [[id, label]];
    return trained ? [[id, datasetName(trained)]] : [];
  });
  const checks = h("section", { class: "stack" });
  const choice = select([["", "None"], ...choices], query.get("dataset") ?? usual ?? "");
  const actions = [
    button("Print", () => print()),
    button("Download HTML", () => download(model, report), "primary"),
  ];

  async function check() {
    const id = choice.value;
    fill(checks, loading());
    for (const one of actions) one.disabled = true;
    const content = await findDataset(id)
      .then((dataset) => weaknesses(model, run, dataset, signal))
      .catch(errorNotice);
    if (id !== choice.value) return;
    fill(checks, h("h2", {}, "Where it is weak"), content);
    for (const one of actions) one.disabled = false;
  }

  const report = h(
    "article",
    { class: "report stack" },
    h(
      "header",
      {},
      h("h2", { class: "report-title" }, `What ${modelRef(model)} predicts`),
      h("p", {}, summary(model, run, trained)),
    ),
    section("How well it predicts", modelFigures(model, run), confusion(model)),
    effects,
    checks,
    model.warnings.length > 0 &&
      section(
        "Warnings from training",
        model.warnings.map((one) => notice(one)),
      ),
    section("Its inputs", inputsCard(model)),
    h("p", { class: "hint" }, `Made by fitline on ${moment(new Date())}.`),
  );
  choice.addEventListener("change", () => {
    keep({ dataset: choice.value });
    check();
  });
  addEventListener("beforeprint", () => drawAll(report), { signal });
  check();
  const bar = h(
    "div",
    { class: "report-bar" },
    field({ label: "Look for weak spots in" }, choice),
    h("div", { class: "row" }, actions),
  );
  return [bar, report];
}

function section(title, ...content) {
  return h("section", { class: "stack" }, h("h2", {}, title), content);
}

function summary(model, run, dataset) {
  const { classes, target, metrics } = model;
  const lost = model.dataset ? "a dataset that has since been deleted" : "a dataset held elsewhere";
  const source = dataset ? `the dataset ${datasetName(dataset)}` : lost;
  const filter = run?.spec.filter ? `, where ${run.spec.filter}` : "";
  const absorbed = model.absorb?.map(({ name }) => name).join(", ");
  const sentences = [
    `This model predicts ${target} from ${count(model.inputs.length, "input")}.`,
    classes?.length > 2 && `It gives a probability for each of ${classes.length} classes.`,
    classes?.length === 2 &&
      `It gives the probability of ${classes[1]}, and picks that class from ${percent(model.threshold ?? 0.5)}.`,
    `It was trained on ${count(metrics.rows, "row")} of ${source}${filter}.`,
    model.target_transform && `It is fitted to ${fittedTarget(model)}, so its effects multiply.`,
    familyName(model) && `Its family is ${familyName(model)}.`,
    model.weights && `Its ${model.weight_kind ?? "precision"} weights are ${model.weights}.`,
    model.offset && `Its offset is ${model.offset}.`,
    absorbed && `It has an effect for each level of ${absorbed}.`,
    `This version dates from ${moment(model.created_at)}, and is ${model.live ? "live" : "not live"}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function confusion({ classes, metrics, validation_metrics: validation }) {
  const title = `Confusion in ${validation ? "validation" : "training"}`;
  return classes && confusionCard(title, classes, validation ?? metrics);
}

async function effectsSection(model, signal) {
  const { effects, baseline, why } = await fetchEffects(model, { limit: RANKED_EFFECTS }, signal);
  const title = "What drives it";
  if (!effects?.length) return section(title, h("p", {}, why ?? "It has no inputs."));
  const drawn = effects.slice(0, DRAWN_EFFECTS).map((one) => effectCard(model, one, signal));
  const cards = h("div", { class: "multiples" }, await Promise.all(drawn));
  return section(
    title,
    h("div", { class: "effects" }, importanceCard(model, effects, baseline), cards),
  );
}

async function weaknesses(model, run, dataset, signal) {
  if (!dataset) return h("p", {}, "No dataset was searched for weak spots.");
  const isTraining = dataset.id === model.dataset;
  const filter = (isTraining && run?.spec.filter) || undefined;
  const hasTarget = dataset.columns.some(({ name }) => name === model.target);
  // The name is quoted, as the target may itself be called `prediction`.
  const by = hasTarget && !model.classes && `\`${model.target.replaceAll("`", "``")}\``;
  const found = await evaluated(model, { dataset: dataset.id, filter, by }, signal);
  const { metrics, warnings } = found;
  const moved = (isTraining ? [] : (found.drift ?? [])).filter(hasMoved).slice(0, RANKED_EFFECTS);
  const rows = metrics ? `${count(metrics.rows, "row")} of ` : "";
  const remark = isTraining ? " The model was trained on it, so new rows may show more." : "";
  const driftTable = () =>
    table(
      "Drift",
      driftColumns(moved, ({ input }) => input),
      moved,
    );
  return [
    h("p", {}, `This section is measured on ${rows}the dataset ${datasetName(dataset)}.${remark}`),
    !metrics && h("p", {}, `It has no ${model.target} that the model can be judged on.`),
    metrics && !isTraining && evaluationFigures(model, metrics),
    !isTraining && warnings.map((one) => notice(one)),
    weakSpotsCard(model, found),
    columns(liftCard(model, found), by && targetCard(model, found)),
    moved.length > 0 &&
      columns(
        card({ title: "Inputs that moved since training" }, driftTable()),
        movedCard(moved[0]),
      ),
  ];
}

function inputsCard({ inputs }) {
  const own = [
    { title: "Input", kind: "name", cell: ({ name }) => name },
    { title: "Type", cell: ({ type }) => type },
    { title: "Values in training", kind: "wraps", cell: seenValues },
  ];
  const more = inputs.length - LISTED_INPUTS;
  return h(
    "div",
    { class: "card splits" },
    table("Inputs", own, inputs.slice(0, LISTED_INPUTS)),
    more > 0 && h("p", { class: "hint" }, `It has ${count(more, "more input")}.`),
  );
}

function seenValues(input) {
  const levels = levelsOf(input);
  if (levels) {
    const more = levels.length - LISTED_LEVELS;
    return (
      levels.slice(0, LISTED_LEVELS).join(", ") + (more > 0 ? ` and ${number(more)} more` : "")
    );
  }
  const day = (days) => new Date(days * DAY_MS).toISOString().slice(0, 10);
  const amount = (value) => clockText(value, input.reading?.format) ?? cellNumber(value);
  const text = input.type === "timestamp" ? day : amount;
  return input.min === undefined ? NONE : `${text(input.min)} to ${text(input.max)}`;
}

/** The file holds the drawn charts and the styles. It has no script, and loads nothing. */
function download(model, report) {
  drawAll(report);
  const rules = [...document.styleSheets].flatMap((sheet) => [...sheet.cssRules]);
  const page = [
    "<!doctype html>",
    '<html lang="en" data-theme="light"><head><meta charset="utf-8">',
    '<meta name="viewport" content="width=device-width, initial-scale=1">',
    `<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">`,
    h("title", {}, `Report on ${modelRef(model)}`).outerHTML,
    `<style>${rules.map((rule) => rule.cssText).join("\n")}</style>`,
    `</head><body><main>${report.outerHTML}</main></body></html>`,
  ];
  const file = new Blob([page.join("\n")], { type: "text/html" });
  saveFile(file, `${model.name}-${model.version}-report.html`);
}
