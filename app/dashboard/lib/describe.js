// What datasets, runs and models are called, and what can be told from their documents.

import { duration, NONE, number, shortId } from "./format.js";
import { href } from "./routes.js";
import { familyName } from "./scales.js";

/** What `fitline serve --example` makes has ids of its own. */
export function isExample({ id }) {
  return id.startsWith("example-");
}

export function datasetName(dataset) {
  return dataset.name ?? shortId(dataset.id);
}

export function modelRef(model) {
  return `${model.name}:${model.version}`;
}

export function hasEnded(run) {
  return !["queued", "running"].includes(run.status);
}

/** A run with no model name of its own has its id for one. */
export function runName(run) {
  return run.spec.model === run.id ? `Run ${shortId(run.id)}` : (run.model ?? run.spec.model);
}

export function runTime(run) {
  if (!run.started_at || !run.finished_at) return NONE;
  return duration((new Date(run.finished_at) - new Date(run.started_at)) / 1000);
}

/** The form for a new run, filled in with what this one was asked, and not what that came to. */
export function trainAgainHref({ request, spec }, changes = {}) {
  // A dataset's name may have passed to a newer one.
  const validation = request.validation && spec.validation;
  const asked = { ...request, dataset: spec.dataset, validation, ...changes };
  return href(["train"], { spec: JSON.stringify(asked) });
}

/** The choices that tell one run from another, such as ["degree 2", "ridge 0.1"]. */
export function specTraits(spec) {
  const traits = [
    featurizerTrait(spec),
    familyName(spec),
    spec.absorb?.length && `absorbs ${brief(spec.absorb, "columns")}`,
    solverTrait(spec.solver),
    penaltyTrait(spec.penalty),
    spec.target_transform && "log target",
  ];
  return traits.filter(Boolean);
}

/** Such as ["price from sqft", "ridge 0.1"]. */
export function specSummary(spec) {
  const [features, ...others] = specTraits(spec);
  return [`${spec.target} from ${features}`, ...others];
}

function featurizerTrait({ featurizer, inputs }) {
  const { kind, degree, features, hidden } = featurizer;
  if (kind === "custom") return brief(features, "features");
  const used = brief(inputs ?? [], "inputs");
  if (kind === "learned") return `${used}, network ${hidden.join("×")}`;
  if (kind === "auto") return `${used}, automatic features`;
  if (kind === "linear") return used;
  return `${used}, ${Array.isArray(degree) ? "degree search" : `degree ${degree}`}`;
}

function brief(names, noun) {
  const joined = names.join(", ");
  return names.length === 1 || (joined && joined.length <= 30) ? joined : `${names.length} ${noun}`;
}

function solverTrait({ kind, learning_rate: rate, batch_size: batch, standardize }) {
  if (kind !== "gradient_descent") return kind === "closed_form" && "closed form";
  const parts = [
    rate ? `learning rate ${number(rate)}` : "gradient descent",
    batch && `batches of ${number(batch)}`,
    !standardize && "raw features",
  ];
  return parts.filter(Boolean).join(", ");
}

export function penaltyKind(penalty) {
  if (!penalty) return "none";
  return { 0: "ridge", 1: "lasso" }[penalty.l1_ratio ?? 0] ?? "elastic net";
}

export function penaltyTrait(penalty) {
  if (!penalty) return null;
  const strength = typeof penalty.strength === "number" ? number(penalty.strength) : "search";
  return `${penaltyKind(penalty)} ${strength}`;
}

/** Null for an input that is a measure, even if each of its values has an effect of its own too. */
export function levelsOf({ type, levels = null, min }) {
  if (type === "boolean") return levels ?? [false, true];
  return min === undefined ? levels : null;
}

/** The column of weights that each row's prediction interval needs, if there is one. */
export function precisionColumn({ weights, weight_kind: kind = "precision" }) {
  return kind === "precision" ? weights : null;
}

export function hasIntervals(model) {
  return model.intervals !== null;
}
