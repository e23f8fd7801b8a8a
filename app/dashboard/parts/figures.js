// A model's large figures, which say what rows they were measured on.

import { h } from "../lib/dom.js";
import { number, percent } from "../lib/format.js";
import { headlinesOf } from "../lib/metrics.js";
import { stats } from "./page.js";

/** The validation's figures if there was one, and otherwise those of training. */
export function modelFigures(model, run) {
  const { metrics, validation_metrics: validation } = model;
  const figure = ({ label, text, value }) => ({
    label,
    value: text(validation ?? metrics),
    note: validation ? value(metrics) !== null && `${text(metrics)} in training` : "in training",
  });
  return h(
    "div",
    { class: "figures" },
    stats(headlinesOf(model, validation ?? metrics).map(figure)),
    h("p", { class: "hint" }, howJudged(model, run?.spec ?? {})),
  );
}

function howJudged(model, { validation, refit }) {
  if (!model.validation_metrics) {
    return "Measured on the training rows, which flatter a model. Train with validation to judge it on unseen rows.";
  }
  const how = validation ? `: ${validationWords(validation)}` : "";
  const after = refit && validation?.holdout ? " The model was then fitted again on all rows." : "";
  return `Measured on unseen rows${how}.${after}`;
}

function validationWords({ folds, holdout, time, group, horizon }) {
  if (holdout && time) return `the last ${percent(holdout)} by ${time}`;
  if (holdout) return `${percent(holdout)} held out ${group ? `by ${group}` : "at random"}`;
  if (!folds) return "a separate validation dataset";
  if (!time) return `${folds}-fold cross-validation${group ? `, by ${group}` : ""}`;
  const length = horizon ? `, with a horizon of ${number(horizon)}` : "";
  return `${folds} periods of ${time}, each predicted from earlier rows${length}`;
}

/** An evaluation's figures, each beside the model's own. `noteOf(key)` may replace that note. */
export function evaluationFigures(model, metrics, noteOf = () => null) {
  const [before, when] = model.validation_metrics
    ? [model.validation_metrics, "validation"]
    : [model.metrics, "training"];
  const figure = ({ key, label, text, value }) => ({
    label,
    value: text(metrics),
    note: noteOf(key) ?? (value(before) !== null && `${text(before)} in ${when}`),
  });
  return stats(headlinesOf(model, metrics).map(figure));
}
