// For two classes: a threshold to move, and what it would pick.

import { confusionTable } from "../../charts/confusion.js";
import { calibrationChart, precisionChart, rocChart } from "../../charts/thresholds.js";
import { trainAgainHref } from "../../lib/describe.js";
import { fill, h } from "../../lib/dom.js";
import { number, percent } from "../../lib/format.js";
import { field } from "../../parts/form.js";
import { button, card, columns, empty, linkButton, notice, stats } from "../../parts/page.js";
import { fetchDiagnostics, NO_DIAGNOSTICS } from "./diagnostics.js";
import { ownThreshold } from "./options.js";

const TOO_OLD =
  "This model keeps no table of thresholds. Train it again, or try one under Evaluate.";
const FLATTERED =
  "These are the training rows, which flatter. Train with validation to see others.";

export async function thresholdTab({ model, run, query, keep, signal }) {
  const diagnostics = await fetchDiagnostics(model, signal);
  if (!diagnostics?.thresholds) return empty(diagnostics ? TOO_OLD : NO_DIAGNOSTICS);
  const { thresholds, calibration, judged_on: judgedOn } = diagnostics;
  const own = ownThreshold(model);
  const placeOf = (wanted) => d3.minIndex(thresholds, (one) => Math.abs(one.threshold - wanted));
  // It steps along the table, which is denser where the probabilities are.
  const slider = h("input", { type: "range", max: thresholds.length - 1, oninput: move });
  const chosen = () => thresholds[slider.value];
  const [figures, confusion, actions] = [h("div"), h("div"), h("div", { class: "row" })];
  const curves = [rocChart(thresholds, chosen), precisionChart(thresholds, chosen)];
  const reset = button(`Back to ${own}`, () => {
    moveTo(own);
    slider.focus();
  });

  function move() {
    const { threshold } = chosen();
    const isOwn = threshold === own;
    slider.ariaValueText = String(threshold);
    keep({ threshold: isOwn ? null : threshold });
    fill(figures, figuresAt(chosen(), model.classes[1]));
    fill(confusion, confusionTable("Confusion matrix", model.classes, confusionAt(chosen())));
    const again = run && linkButton("Train again with it", trainAgainHref(run, { threshold }));
    fill(actions, !isOwn && [reset, again]);
    for (const curve of curves) curve.redraw();
  }

  function moveTo(threshold) {
    slider.value = placeOf(threshold);
    move();
  }

  const asked = Number(query.get("threshold") || own);
  moveTo(Number.isFinite(asked) ? asked : own);
  const hint =
    `The least probability that picks ${model.target} = ${model.classes[1]}. ` +
    `It goes with you to Predict, Score a file and Evaluate. Other callers get ${own}.`;
  const control = field({ label: "Threshold", hint }, slider);
  const metrics = judgedOn === "validation" ? model.validation_metrics : model.metrics;
  const counted = `The ${judgedOn} rows by actual class, and in columns by predicted class.`;
  const area = (name, value) => `${name} ${number(value)}. The dashed line is chance.`;
  return [
    judgedOn === "training" && notice({ detail: FLATTERED }, "info"),
    columns(
      h("section", { class: "card stack" }, control, figures, actions),
      card({ title: "Confusion matrix", hint: counted }, confusion),
    ),
    h(
      "div",
      { class: "multiples" },
      card({ title: "ROC", hint: area("AUC", metrics.auc) }, curves[0]),
      card({ title: "Precision", hint: area("Average", metrics.average_precision) }, curves[1]),
      card(
        { title: "Calibration", hint: "True probabilities follow the dashed line." },
        calibrationChart(calibration),
      ),
    ),
  ];
}

function confusionAt(row) {
  return [
    [row.true_negatives, row.false_positives],
    [row.false_negatives, row.true_positives],
  ];
}

function figuresAt(row, positive) {
  const right = (row.true_negatives + row.true_positives) / d3.sum(confusionAt(row).flat());
  return stats([
    { label: "Threshold", value: String(row.threshold) },
    { label: "Precision", value: percent(row.precision), note: "of the picks" },
    { label: "Recall", value: percent(row.recall), note: `of ${positive}` },
    { label: "Accuracy", value: percent(right) },
  ]);
}
