// Several runs side by side: how they did, how they differ, and their costs overlaid.

import { MOST_SERIES, seriesColour, swatch } from "../charts/chart.js";
import { costCard } from "../charts/costs.js";
import { fetchSurface, surfaceCard } from "../charts/surface.js";
import { get, nullIfGone } from "../lib/api.js";
import { hasEnded, runName, runTime, specTraits } from "../lib/describe.js";
import { fill, h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { cautions, differences, shareSurface, validationCost } from "../lib/likeness.js";
import { href } from "../lib/routes.js";
import { poll } from "../lib/timing.js";
import { datasetChoices } from "../parts/datasets.js";
import { badge, card, columns, empty, link, linkButton, notice, page } from "../parts/page.js";
import { modelOf, runBadge } from "../parts/run-status.js";
import { table } from "../parts/table.js";

// Red is kept for a run that diverged, so the colours near it come last.
const COLOUR_ORDER = [0, 2, 4, 5, 6, 7, 3, 1];

export async function compareView({ query, signal }) {
  const ids = [...new Set(query.getAll("run"))].slice(0, MOST_SERIES);
  const load = (id) => loadHistory(id, signal);
  let histories = (await Promise.all(ids.map((id) => load(id).catch(nullIfGone)))).filter(Boolean);
  const pick = linkButton(
    "Pick runs",
    href(["runs"], { pick: histories.map(({ run }) => run.id) }),
  );
  if (!histories.length) {
    return page({ title: "Compare runs" }, empty("There are no runs here to compare.", pick));
  }
  const datasets = await datasetChoices(signal);
  const summary = h("div", { class: "contents" });
  const costs = costCard();
  const surface = surfaceCard();

  async function draw() {
    const series = labelled(histories);
    const doubts = cautions(series);
    fill(
      summary,
      doubts.map((detail) => notice({ detail })),
      h("div", { class: "card" }, results(series, doubts.length === 0)),
      series.length > 1 && card({ title: "How they differ" }, differenceTable(series, datasets)),
    );
    costs.show(series);
    costs.element.hidden = series.every(({ run, points }) => hasEnded(run) && points.length < 2);
    if (!shareSurface(series)) return;
    // The grid of the run that got lowest holds the minimum; a diverged run's is far too wide.
    const lowest = d3.least(series, ({ points }) => points.at(-1)?.cost ?? Infinity);
    const grid = await fetchSurface(lowest, signal);
    if (grid) surface.show(grid, series);
  }

  async function refresh() {
    const newer = histories.map((one) => (hasEnded(one.run) ? one : load(one.run.id)));
    histories = await Promise.all(newer);
    await draw();
  }

  await draw();
  // Polled, as a stream for each run would use up the browser's six connections to a host.
  poll(signal, () => histories.some(({ run }) => !hasEnded(run)), refresh);
  const gone = ids.length - histories.length;
  return page(
    { title: "Compare runs", actions: pick },
    gone > 0 && notice({ detail: `Left out: ${count(gone, "deleted run")}.` }),
    summary,
    columns(costs.element, surface.element),
  );
}

/** The run is read first: if it has ended, its points are then complete. */
async function loadHistory(id, signal) {
  const run = await get(["runs", id], { signal });
  const [{ costs }, model] = await Promise.all([
    get(["runs", id, "costs"], { signal }),
    modelOf(run, signal),
  ]);
  return { run, points: costs, model };
}

function results(series, areAlike) {
  const lowest = d3.least(series, (one) => validationCost(one) ?? undefined);
  const haveRivals = series.filter((one) => validationCost(one) !== null).length > 1;
  const judged = (one) => [
    number(validationCost(one), 5),
    areAlike && haveRivals && one === lowest && h("p", {}, badge("lowest", "good")),
  ];
  const name = ({ run, colour, label }) => [swatch(colour), link(label, href(["runs", run.id]))];
  const modelLink = ({ run, model }) =>
    model ? link(runName(run), href(["models", run.model])) : number(null);
  const figure = (title, cell, kind = "optional") => ({ title, kind: `number ${kind}`, cell });
  const all = [
    { title: "Run", kind: "name", cell: name },
    { title: "Status", cell: ({ run }) => runBadge(run) },
    lowest && figure("Validation cost", judged, ""),
    figure("Training cost", ({ run }) => number(run.cost, 5), lowest ? "optional" : ""),
    figure("Rows", ({ model }) => number(model?.metrics.rows)),
    figure("Iterations", ({ points }) => number(points.at(-1)?.iteration)),
    figure("Took", ({ run }) => runTime(run)),
    { title: "Model", kind: "wraps optional", cell: modelLink },
  ];
  return table("Runs", all.filter(Boolean), series);
}

function differenceTable(series, datasets) {
  const rows = differences(series, new Map(datasets));
  if (!rows.length) return h("p", { class: "muted" }, "They were asked for the same thing.");
  const ofRuns = series.map(({ run, colour }, index) => ({
    title: [swatch(colour), runName(run)],
    kind: "wraps",
    cell: ({ texts }) => texts[index],
  }));
  const option = { title: "Option", kind: "name", cell: ({ name }) => name };
  return table("Differences", [option, ...ofRuns], rows);
}

/** Each run is called by what sets it apart, such as its learning rate. */
function labelled(histories) {
  const traits = histories.map(({ run }) => specTraits(run.spec));
  const isShared = (trait) => traits.every((list) => list.includes(trait));
  const labels = traits.map((list) => list.filter((trait) => !isShared(trait)).join(", "));
  const diverged = histories.find(({ run }) => run.error?.code === "diverged");
  const colourOf = (history, index) =>
    history === diverged ? "var(--bad)" : seriesColour(COLOUR_ORDER[index]);
  return histories.map((history, index) => {
    const own = labels[index];
    const isTelling = own && labels.indexOf(own) === labels.lastIndexOf(own);
    const label = isTelling ? own : [runName(history.run), own].filter(Boolean).join(", ");
    return { ...history, label, colour: colourOf(history, index) };
  });
}
