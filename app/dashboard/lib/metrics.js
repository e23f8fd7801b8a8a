// The metrics that a model may have, the most telling first.

import { number, percent, pValue } from "./format.js";
import { familyName } from "./scales.js";

const METRICS = [
  { key: "d2", label: "D²", isHeadline: true },
  { key: "r2", label: "R²", isHeadline: true },
  { key: "within_r2", label: "Within R²", isHeadline: true },
  { key: "rmse", label: "RMSE", isHeadline: true },
  { key: "mae", label: "MAE", isHeadline: true },
  { key: "coverage", label: "Coverage", format: percent, isHeadline: true },
  { key: "auc", label: "AUC", isHeadline: true },
  { key: "accuracy", label: "Accuracy", format: percent, isHeadline: true },
  { key: "precision", label: "Precision", format: percent, isHeadline: true },
  { key: "recall", label: "Recall", format: percent, isHeadline: true },
  { key: "log_loss", label: "Log loss", isHeadline: true },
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
const UNITLESS = ["coverage", "f_statistic", "f_p_value", "rows"];

/**
 * Those that any of these sets of the model's metrics has. `text(metrics)` reads one from a set.
 * Two that cannot be ranked against each other never have the same `label`.
 */
export function metricsOf(model, ...sets) {
  const present = METRICS.filter(({ key }) => sets.some((set) => (set?.[key] ?? null) !== null));
  return present.map(({ key, label, format = number, isHeadline }) => {
    const isLogged = model.target_transform === "log" && !UNITLESS.includes(key);
    const marks = [key === "d2" && familyName(model), isLogged && "log scale"].filter(Boolean);
    return {
      key,
      label: marks.length ? `${label} (${marks.join(", ")})` : label,
      // A quantile does not aim at the mean, which squared errors reward.
      isHeadline: isHeadline && !(model.family?.quantile && ["r2", "rmse"].includes(key)),
      text: (metrics) => format(metrics?.[key] ?? null),
    };
  });
}

export function headlinesOf(model, ...sets) {
  return metricsOf(model, ...sets).filter((metric) => metric.isHeadline);
}

/** Such as "R² 0.731". */
export function score(model, metrics) {
  const [first] = metricsOf(model, metrics);
  return first ? `${first.label} ${first.text(metrics)}` : number(null);
}
