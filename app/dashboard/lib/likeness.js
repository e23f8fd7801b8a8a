// How runs differ, and whether their costs can be compared. Each is a { run, points, model }.

import { NONE, sentenceCase } from "./format.js";

// What a cost measures, and which rows it is taken over.
const SCALE = ["target", "target_transform", "task", "family", "weights"];
const ROWS = ["dataset", "filter"];
// Runs that agree on these too descend the same surface.
const SURFACE = ["inputs", "featurizer", "intercept", "penalty", "offset", "missing", "absorb"];

/** Null without validation. A run outlives its model, and may then still tell. */
export function validationCost({ run, points, model }) {
  const chosen = run.candidates?.find((one) => one.chosen);
  const last = run.status === "succeeded" ? points.at(-1) : null;
  return model?.validation_metrics?.cost ?? (chosen ?? last)?.validation_cost ?? null;
}

export function shareSurface(all) {
  const heldOut = ({ run: { spec } }) => spec.validation?.holdout && [spec.validation, spec.seed];
  return agreeOn(all, [...SCALE, ...ROWS, ...SURFACE]) && agree(all, (one) => heldOut(one) ?? null);
}

/** Why the lowest cost may not be the best model, in sentences. */
export function cautions(all) {
  const fitted = all.filter(({ model }) => model);
  // A family's parameter that was estimated is part of its loss.
  const loss = ({ model }) => [model.family?.scale, model.family?.theta];
  if (!agreeOn(all, SCALE) || !agree(fitted, loss)) {
    return [
      "These runs differ in their target, its scale, their task or their loss, so their costs" +
        " measure different things and cannot be compared.",
    ];
  }
  const judged = all.filter((one) => validationCost(one) !== null);
  const split = ({ run: { spec } }) => spec.validation?.dataset ?? spec.seed;
  const isSplitAlike = agree(all, ({ run }) => run.spec.validation) && agree(judged, split);
  // On one validation dataset, it does not matter which rows each was fitted to.
  const isApart = isSplitAlike && all[0].run.spec.validation?.dataset;
  const rows = ({ model }) => [isApart || model.metrics.rows, model.validation_metrics?.rows];
  // A run outlives its model, and then only its warnings tell which rows it left out.
  const succeeded = all.filter(({ run }) => run.status === "succeeded");
  const deleted = succeeded.filter(({ model }) => !model).map(({ run }) => run.model);
  const dropped = ({ run }) => run.warnings.filter(({ code }) => code === "rows_dropped");
  const haveSameRows =
    agreeOn(all, isApart ? ["filter"] : ROWS) &&
    (!isSplitAlike || (agree(fitted, rows) && (!deleted.length || agree(succeeded, dropped))));
  return [
    !haveSameRows && "These runs used different rows, so a lower cost may only mean easier rows.",
    deleted.length > 0 &&
      `The figures of a deleted model (${deleted.join(", ")}) are gone, so no run is marked best.`,
    !isSplitAlike &&
      "These runs were not validated in the same way. Give them the same validation and seed to" +
        " tell which predicts better.",
    isSplitAlike &&
      !all[0].run.spec.validation &&
      !shareSurface(all) &&
      "These runs have no validation, and a training cost favours the model with more features" +
        " or less penalty. Train them with validation to tell which predicts better.",
  ].filter(Boolean);
}

/** A { name, texts } for each option that the runs do not share. */
export function differences(all, datasetLabels) {
  const unrelated = { model: null, promote: null, keep_versions: null };
  const specs = all.map(({ run }) => flattened({ ...run.spec, ...unrelated }));
  const paths = new Set(specs.flatMap((spec) => [...spec.keys()]));
  return [...paths]
    .filter((path) => !agree(specs, (spec) => spec.get(path) ?? null))
    .map((path) => {
      const values = specs.map((spec) => spec.get(path));
      const name = path.replace(/\.kind$/, "").replace(".", ": ");
      const texts = path.endsWith("dataset")
        ? values.map((id) => datasetLabels.get(id) ?? id ?? NONE)
        : textsOf(values);
      return { name: sentenceCase(name), texts };
    });
}

/** Long lists of names are told by what is not in all of them. */
function textsOf(values) {
  const shared = values.every(Array.isArray) ? d3.intersection(...values) : new Set();
  return values.map((value) => {
    if (!Array.isArray(value)) return value instanceof Object ? JSON.stringify(value) : text(value);
    if (shared.size < 4) return value.join(", ") || NONE;
    return [`${shared.size} in common`, ...value.filter((one) => !shared.has(one))].join(", ");
  });
}

function text(value) {
  return String(value ?? NONE);
}

function flattened(spec) {
  const entries = Object.entries(spec).flatMap(([outer, value]) =>
    value?.constructor === Object
      ? Object.entries(value).map(([inner, own]) => [`${outer}.${inner}`, own])
      : [[outer, value]],
  );
  return new Map(entries);
}

function agreeOn(all, names) {
  // A regression of release 0.1 names no family.
  const filled = ({ run }) => ({ ...run.spec, family: run.spec.family ?? { kind: "gaussian" } });
  return agree(all.map(filled), (spec) => names.map((name) => spec[name]));
}

function agree(all, aspect) {
  return new Set(all.map((one) => JSON.stringify(aspect(one)))).size <= 1;
}
