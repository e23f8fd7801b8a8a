// Several runs overlaid.

import { MOST_SERIES, seriesColour, swatch } from "../charts/chart.js";
import { costCard } from "../charts/costs.js";
import { fetchSurface, surfaceCard } from "../charts/surface.js";
import { get, nullIfGone } from "../lib/api.js";
import { hasEnded, runName, runTime, specTraits } from "../lib/describe.js";
import { fill, h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { poll } from "../lib/timing.js";
import { columns, empty, link, linkButton, notice, page } from "../parts/page.js";
import { runBadge } from "../parts/run-status.js";
import { table } from "../parts/table.js";

// What J depends on. Runs that agree on these descend the same surface.
const COST_FIELDS = ["dataset", "target", "target_transform", "filter", "missing", "weights"];
const SURFACE_FIELDS = [...COST_FIELDS, "inputs", "featurizer", "intercept", "penalty"];

// Red is kept for a run that diverged, so the colours near it come last.
const COLOUR_ORDER = [0, 2, 4, 5, 6, 7, 3, 1];

const COLUMNS = [
  {
    title: "Run",
    kind: "name",
    cell: ({ run, colour, label }) => [swatch(colour), link(label, href(["runs", run.id]))],
  },
  { title: "Status", cell: ({ run }) => runBadge(run) },
  {
    title: "Iterations",
    kind: "number optional",
    cell: ({ points }) => number(points.at(-1)?.iteration),
  },
  { title: "Last cost", kind: "number", cell: ({ points }) => number(points.at(-1)?.cost, 5) },
  { title: "Took", kind: "number optional", cell: ({ run }) => runTime(run) },
  {
    title: "Model",
    kind: "number optional",
    cell: ({ run }) => (run.model ? link(runName(run), href(["models", run.model])) : number(null)),
  },
];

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
  const summary = h("div", { class: "card" });
  const costs = costCard();
  const surface = surfaceCard();

  async function draw() {
    const series = labelled(histories);
    fill(summary, table("Runs", COLUMNS, series));
    costs.show(series);
    if (!agree(series, SURFACE_FIELDS)) return;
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
  const unlike = "These runs differ in their data or their target, so their costs are not alike.";
  return page(
    { title: "Compare runs", actions: pick },
    gone > 0 && notice({ detail: `Left out: ${count(gone, "deleted run")}.` }),
    !agree(histories, COST_FIELDS) && notice({ detail: unlike }),
    columns(costs.element, surface.element),
    summary,
  );
}

/** The run is read first: if it has ended, its points are then complete. */
async function loadHistory(id, signal) {
  const run = await get(["runs", id], { signal });
  const { costs } = await get(["runs", id, "costs"], { signal });
  return { run, points: costs };
}

function agree(histories, fields) {
  const choices = histories.map(({ run }) => JSON.stringify(fields.map((name) => run.spec[name])));
  return new Set(choices).size === 1;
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
