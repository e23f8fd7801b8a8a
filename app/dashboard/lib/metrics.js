// The metrics that a model may have, the most telling first.

import { number, percent, pValue } from "./format.js";

const METRICS = [
  { key: "r2", label: "R²", isHeadline: true },
  { key: "rmse", label: "RMSE", isHeadline: true },
  { key: "accuracy", label: "Accuracy", format: percent, isHeadline: true },
  { key: "log_loss", label: "Log loss", isHeadline: true },
  { key: "auc", label: "AUC", isHeadline: true },
  { key: "adjusted_r2", label: "Adjusted R²" },
  { key: "residual_sd", label: "Residual SD" },
  { key: "cost", label: "Cost J" },
  { key: "f_statistic", label: "F statistic" },
  { key: "f_p_value", label: "p-value of F", format: pValue },
  { key: "rows", label: "Rows", isHeadline: true },
];

/** Those that any of these sets of metrics has. `text(metrics)` reads one from a set. */
export function metricsAmong(...sets) {
  const present = METRICS.filter(({ key }) => sets.some((set) => (set?.[key] ?? null) !== null));
  return present.map(({ key, format = number, ...rest }) => ({
    ...rest,
    text: (metrics) => format(metrics?.[key] ?? null),
  }));
}

/** Such as "R² 0.731". */
export function score(metrics) {
  const [first] = metricsAmong(metrics);
  return first ? `${first.label} ${first.text(metrics)}` : number(null);
}
