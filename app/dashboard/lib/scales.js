// What a model predicts, and the scale on which its features add up.

import { number, percent, sentenceCase } from "./format.js";

export function hasDeviance({ metrics }) {
  return "deviance" in metrics;
}

export function hasLogLink(model) {
  return hasDeviance(model) && model.family?.kind !== "binomial";
}

/** Of a model or a run's spec, such as "Tweedie 1.5". Undefined for least squares and for classes. */
export function familyName({ family, classes }) {
  if (!family || classes || family.kind === "gaussian") return undefined;
  if (family.quantile) return `${percent(family.quantile)} quantile`;
  return sentenceCase(family.kind) + (family.power ? ` ${number(family.power)}` : "");
}

/** What the metrics and the residuals are of. */
export function fittedTarget({ target, target_transform: transform }) {
  return transform ? `${transform}(${target})` : target;
}

/** Whether what adds to the linear predictor multiplies the prediction. */
export function multiplies(model) {
  return model.target_transform === "log" || hasLogLink(model);
}

/** What the linear predictor is. Past two classes, it is that of the class `label`. */
export function predictorName(model, label) {
  const { classes, target } = model;
  if (!classes && model.family?.kind === "binomial") return `the log odds of ${target}`;
  if (!classes) return multiplies(model) ? `log(${target})` : target;
  if (classes.length === 2) return `the log odds of ${target} = ${classes[1]}`;
  const name = label === undefined ? "each class" : String(label);
  // The class that has no coefficients, if there is one, is the reference.
  const fitted = new Set(model.coefficients.map((one) => one.class));
  const reference = classes.find((one) => !fitted.has(one));
  return reference === undefined
    ? `the score of ${name}`
    : `the log odds of ${name} against ${reference}`;
}

/** What a part of the linear predictor multiplies by. Near 1 it needs more digits: 1.0013. */
export function ratio(share, digits = 3) {
  const zeros = -1 - Math.floor(Math.log10(Math.abs(share)));
  return number(Math.exp(share), digits + Math.min(Math.max(zeros, 0), 6)).replace("Infinity", "∞");
}

export function factor(share) {
  return `×${ratio(share)}`;
}
