// The options of a prediction. They are kept in the address, and so go from one tab to the next.

import { hasIntervals, precisionColumn } from "../../lib/describe.js";
import { percent } from "../../lib/format.js";
import { field, numberOrText, select, textInput } from "../../parts/form.js";

export const CARRIED = ["threshold", "interval"];
const LEVELS = ["0.5", "0.8", "0.9", "0.95", "0.99"];

export function ownThreshold(model) {
  return model.threshold ?? 0.5;
}

/** The fields that suit this model, and `read()`, which gives them as a request has them. */
export function predictionOptions(tab) {
  if (tab.model.classes?.length === 2) return thresholdOption(tab);
  return hasIntervals(tab.model) ? intervalOption(tab) : { element: null, read: () => ({}) };
}

function thresholdOption({ model, query, keep }) {
  const own = ownThreshold(model);
  const oninput = () => keep({ threshold: input.value.trim() });
  const input = textInput(query.get("threshold"), { placeholder: own, oninput });
  const hint = `The least probability that picks ${model.classes[1]}. The model's own is ${own}.`;
  return {
    element: field({ label: "Threshold", hint, path: "threshold" }, input),
    read: () => ({ threshold: input.value.trim() ? numberOrText(input.value) : undefined }),
  };
}

function intervalOption({ model, query, keep }) {
  const choices = [["none", "None"], ...LEVELS.map((level) => [level, percent(Number(level))])];
  // Rows that are yet to be predicted seldom have a weight.
  const weights = precisionColumn(model);
  const usual = weights ? "none" : "0.95";
  const oninput = () => keep({ interval: input.value });
  const input = select(choices, query.get("interval") ?? usual, { oninput });
  const source =
    model.intervals === "calibrated"
      ? "Calibrated on rows that the fit did not see."
      : "Classical: for normal noise of one size.";
  const hint = weights ? `${source} It needs each row's ${weights}.` : source;
  return {
    element: field({ label: "Prediction interval", hint, path: "interval" }, input),
    read: () => ({ interval: input.value === "none" ? undefined : Number(input.value) }),
  };
}
