// The cards that show an evaluation. The Evaluate and Report tabs share them.

import { barColumn } from "../../charts/bars.js";
import { driftChart } from "../../charts/drift.js";
import { meanText, segmentsChart } from "../../charts/segments.js";
import { send } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { fill, h } from "../../lib/dom.js";
import { NONE, number, percent } from "../../lib/format.js";
import { metricsOf } from "../../lib/metrics.js";
import { badge, button, card } from "../../parts/page.js";
import { browsableTable, table } from "../../parts/table.js";

// These are the customary bounds of the population stability index.
const [LITTLE_DRIFT, MUCH_DRIFT] = [0.1, 0.25];
const SEGMENT_METRICS = ["mae_in_units", "mae", "log_loss", "accuracy", "auc", "coverage"];

/** Asks for the evaluation, for the tenths of its predictions, and for the segments of `by`. */
export async function evaluated(model, { by, ...body }, signal) {
  const ask = (more) =>
    send("POST", ["models", modelRef(model), "evaluate"], { ...body, ...more }, { signal });
  const [whole, tenths, segmented] = await Promise.all([
    ask(),
    hasOneMean(model) && ask({ by: "prediction" }).catch(noLift),
    by && ask({ by }),
  ]);
  return { ...whole, tenths: tenths?.segments, segments: segmented?.segments };
}

function noLift(error) {
  if (error.code !== "too_many_rows") throw error;
}

function hasOneMean({ classes }) {
  return !(classes?.length > 2);
}

export function liftCard(model, { tenths, metrics }) {
  if (!metrics || !tenths?.length) return null;
  const hint = "A steeper rise separates the rows better. Lines that agree are well calibrated.";
  const names = tenths.map((_, at) => String(at + 1));
  const by = `${tenths.length === 10 ? "Tenths" : "Groups"} of the rows, by their prediction`;
  return card({ title: "Lift", hint }, segmentsChart("Lift", model, tenths, { by, names }));
}

/** Shows the segments of an evaluation whose `by` was the target. */
export function targetCard(model, { segments }) {
  if (!segments?.length) return null;
  const [title, lowest, highest] = [`By actual ${model.target}`, segments[0], segments.at(-1)];
  const hint =
    `Predictions are off by ${missText(model, lowest)} for the lowest, and by ` +
    `${missText(model, highest)} for the highest. Every model pulls extremes towards the middle.`;
  return card({ title, hint }, segmentsChart(title, model, segments, { by: model.target }));
}

/** With `onPick`, each input's name is a button that calls it. */
export function weakSpotsCard(model, { weak_spots: spots, metrics }, onPick) {
  if (!metrics) return null;
  const name = ({ by }) => (onPick ? button(by, () => onPick(by), "linked") : by);
  const columns = [
    { title: "Where", kind: "name", cell: name },
    { title: "Is", kind: "wraps", cell: (one) => one.segment },
    !hasOneMean(model) && { title: "Class", cell: (one) => String(one.class) },
    ...meanColumns(model),
  ];
  const hint = "Segments where the predictions miss by more than chance, the clearest first.";
  const none = h("p", { class: "empty" }, "No segment of any input is clearly biased.");
  return card(
    { title: "Weak spots", hint },
    spots.length ? table("Weak spots", columns.filter(Boolean), spots) : none,
  );
}

function meanColumns(model) {
  const text = meanText(model);
  const mean = (title, key) => ({
    title,
    kind: "number",
    cell: (one) => text(one[key]),
    sortBy: (one) => one[key],
  });
  const rows = { ...mean("Rows", "rows"), cell: (one) => number(one.rows) };
  const miss = { title: "Off by", kind: "number", cell: (one) => missText(model, one) };
  return [
    rows,
    mean("Actual", "actual"),
    mean("Predicted", "predicted"),
    { ...miss, sortBy: (one) => one.predicted - one.actual },
  ];
}

/** The prediction's excess, as a percentage if the two means are positive. */
function missText({ classes }, { actual, predicted }) {
  if (actual === null || predicted === null) return NONE;
  const sign = predicted < actual ? "−" : "+";
  const size = Math.abs(predicted - actual);
  if (classes) return `${sign}${(100 * size).toFixed(1)} pts`;
  const isRelative = actual > 0 && predicted > 0;
  return isRelative ? `${sign}${((100 * size) / actual).toFixed(1)}%` : sign + number(size, 3);
}

export function segmentsCard(model, { segments }, by) {
  if (!segments?.length) return null;
  const isLogged = model.target_transform === "log";
  const metrics = metricsOf(model, ...segments.map((one) => one.metrics)).filter(
    ({ key }) => SEGMENT_METRICS.includes(key) && !(isLogged && key === "mae"),
  );
  const nameOf = (one) => one.segment;
  const columns = [
    { title: by, kind: "name", cell: nameOf },
    ...meanColumns(model).slice(0, hasOneMean(model) ? undefined : 1),
    ...metrics.map(({ label, text, value }) => ({
      title: label,
      kind: "number",
      cell: (one) => text(one.metrics),
      sortBy: (one) => value(one.metrics),
    })),
  ];
  const title = `By ${by}`;
  return card(
    { title },
    hasOneMean(model) && segmentsChart(title, model, segments, { by }),
    browsableTable({ label: "Segments", columns, rows: segments, nameOf, size: 12 }),
  );
}

/** Two cards: every input's drift, and a chart of the one that is picked. */
export function driftCards({ drift }) {
  if (!drift?.length) return null;
  const moved = h("div", { class: "contents" });
  const show = (one) => fill(moved, movedCard(one));
  const name = (one) => button(one.input, () => show(one), "linked");
  const nameOf = (one) => one.input;
  const columns = driftColumns(drift, name);
  const hint =
    "Each input's population stability index against training. " +
    "Chance alone makes it large on fewer than a few hundred rows.";
  show(drift[0]);
  const list = browsableTable({ label: "Drift", columns, rows: drift, nameOf, size: 10 });
  return [card({ title: "Drift", hint }, list), moved];
}

export function driftColumns(drift, name) {
  return [
    { title: "Input", kind: "name", cell: name },
    { title: "Change", cell: verdict },
    { title: "Index", kind: "number", cell: ({ psi }) => psi.toFixed(3) },
    barColumn(drift, ({ psi }) => psi, MUCH_DRIFT),
  ];
}

export function hasMoved({ psi }) {
  return psi >= LITTLE_DRIFT;
}

export function movedCard(one) {
  const most = d3.greatest(one.bins, ({ training, now }) => Math.abs(now - training));
  const hint = `${most.bin} had ${percent(most.training)} of the rows, and now has ${percent(most.now)}.`;
  return card({ title: `How ${one.input} moved`, hint }, driftChart(one));
}

function verdict(one) {
  if (one.psi > MUCH_DRIFT) return badge("much", "bad");
  return hasMoved(one) ? badge("some", "warn") : badge("little", "good");
}
