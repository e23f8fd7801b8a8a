// What a model predicts, and the scale on which its features add up.

import { number, percent } from "./format.js";

const FAMILIES = new Map([
  ["poisson", { name: "Poisson", hasLogLink: true }],
  ["negative_binomial", { name: "negative binomial", hasLogLink: true }],
  ["gamma", { name: "gamma", hasLogLink: true }],
  ["tweedie", { name: "Tweedie", hasLogLink: true }],
  ["quantile", { name: "quantile" }],
  ["huber", { name: "Huber" }],
]);

export function hasLogLink({ family }) {
  return Boolean(FAMILIES.get(family?.kind)?.hasLogLink);
}

/** Such as "Tweedie 1.5". Undefined for least squares and for classes. */
export function familyName({ family }) {
  const name = FAMILIES.get(family?.kind)?.name;
  if (family?.quantile) return `${percent(family.quantile)} ${name}`;
  return family?.power ? `${name} ${number(family.power)}` : name;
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
