// The metrics that a model may have, the most telling first.

import { number, percent, pValue } from "./format.js";
import { familyName } from "./scales.js";

const inUnits = (name) => (metrics) => metrics.in_target_units?.[name];
const METRICS = [
  { key: "d2", label: "D²", isHeadline: true },
  { key: "r2", label: "R²", isHeadline: true },
  { key: "within_r2", label: "Within R²", isHeadline: true },
  { key: "rmse", label: "RMSE", isHeadline: true },
  { key: "mae", label: "MAE", isHeadline: true },
  { key: "mae_in_units", label: "MAE", read: inUnits("mae"), isHeadline: true },
  { key: "rmse_in_units", label: "RMSE", read: inUnits("rmse") },
  {
    key: "median_error",
    label: "Median error",
    read: inUnits("median_percent_error"),
    format: (size) => percent(size && size / 100),
    isHeadline: true,
  },
  { key: "coverage", label: "Coverage", format: percent, isHeadline: true },
  { key: "auc", label: "AUC", isHeadline: true },
  { key: "accuracy", label: "Accuracy", format: percent, isHeadline: true },
  { key: "precision", label: "Precision", format: percent, isHeadline: true },
  { key: "recall", label: "Recall", format: percent, isHeadline: true },
  { key: "log_loss", label: "Log loss", isHeadline: true },
  { key: "gini", label: "Gini" },
  { key: "bias", label: "Bias" },
  { key: "brier", label: "Brier score" },
  { key: "average_precision", label: "Average precision" },
  { key: "adjusted_r2", label: "Adjusted R²" },
  { key: "residual_sd", label: "Residual SD" },
  { key: "deviance", label: "Deviance" },
  { key: "null_deviance", label: "Null deviance" },
  { key: "dispersion", label: "Dispersion" },
  { key: "theta", label: "θ" },
  { key: "scale", label: "Huber's scale" },
  { key: "cost", label: "Cost J" },
  { key: "f_statistic", label: "F statistic" },
  { key: "f_p_value", label: "p-value of F", format: pValue },
  { key: "rows", label: "Rows", isHeadline: true },
];
// After a log target, these are not on the log scale.
const UNLOGGED = ["coverage", "f_statistic", "f_p_value", "rows", "gini", "bias"];

/**
 * The metrics that any of these sets has. `value(metrics)` and `text(metrics)` read one from a set.
 * Two that cannot be ranked against each other never have the same `label`.
 */
export function metricsOf(model, ...sets) {
  const all = METRICS.map(({ key, label, read, format = number, isHeadline }) => {
    const value = (metrics) => (metrics && (read ? read(metrics) : metrics[key])) ?? null;
    const isLogged = model.target_transform === "log" && !read && !UNLOGGED.includes(key);
    const marks = [key === "d2" && familyName(model), isLogged && "log scale"].filter(Boolean);
    return {
      key,
      label: marks.length ? `${label} (${marks.join(", ")})` : label,
      // A quantile does not aim at the mean, which squared errors reward.
      isHeadline: isHeadline && !(model.family?.quantile && ["r2", "rmse"].includes(key)),
      value,
      text: (metrics) => format(value(metrics)),
    };
  });
  return all.filter(({ value }) => sets.some((set) => value(set) !== null));
}

export function headlinesOf(model, ...sets) {
  const headlines = metricsOf(model, ...sets).filter((metric) => metric.isHeadline);
  const hasUnits = headlines.some(({ key }) => key === "mae_in_units");
  return headlines.filter(({ key }) => !(hasUnits && key === "mae"));
}

/** Such as "R² 0.731". */
export function score(model, metrics) {
  const [first] = metricsOf(model, metrics);
  return first ? `${first.label} ${first.text(metrics)}` : number(null);
}
