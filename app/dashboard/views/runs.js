// The list of runs, from which some can be picked to compare.

import { MOST_SERIES } from "../charts/chart.js";
import { get, nullIfGone } from "../lib/api.js";
import { hasEnded, runName, runTime, specSummary } from "../lib/describe.js";
import { fill, h } from "../lib/dom.js";
import { moment, number, shortId } from "../lib/format.js";
import { OPTIONS } from "../lib/options.js";
import { go, href, remember } from "../lib/routes.js";
import { poll } from "../lib/timing.js";
import { datasetChoices } from "../parts/datasets.js";
import { checkbox, field, select, textInput } from "../parts/form.js";
import { button, dotted, empty, exampleBadge, link, linkButton, page } from "../parts/page.js";
import { runBadge } from "../parts/run-status.js";
import { listTable } from "../parts/table.js";

const STATUSES = OPTIONS.RunFilters.find(({ path }) => path === "status").choices;

export async function runsView({ query, signal }) {
  const filters = Object.fromEntries(
    ["dataset", "status", "model", "search"].map((name) => [name, query.get(name) ?? ""]),
  );
  const { dataset, model } = filters;
  const datasets = await datasetChoices(signal, dataset);
  const picker = runPicker(query.getAll("pick"));
  const names = new Map(datasets.map(([id, , name]) => [id, name]));
  const columns = [picker.column, ...runColumns(names, liveCells(signal))];
  const list = await listTable({ label: "Runs", columns, path: ["runs"], query: filters, signal });
  const newRun = () => linkButton("New run", href(["train"], { dataset, model }), "primary");
  const isFiltered = Object.values(filters).some(Boolean);
  const nothing = isFiltered
    ? empty("No run matches these filters.", linkButton("Show all runs", href(["runs"])))
    : empty("No runs yet. A run trains one model on one dataset.", newRun());
  const subtitle = "Each run trains one model version. Tick a few to compare them.";
  return page(
    { title: "Runs", subtitle, actions: list && [picker.compare, newRun()] },
    h(
      "div",
      { class: "card stack" },
      (list || isFiltered) && filterBar(filters, datasets, picker.picked),
      list ?? nothing,
    ),
  );
}

function filterBar(filters, datasets, picked) {
  const attributes = (name) => ({
    id: `filter-${name}`,
    onchange: ({ target }) =>
      go(href(["runs"], { ...filters, [name]: target.value.trim(), pick: [...picked] })),
  });
  // Its clear button sends `search`, and no `change`.
  const onsearch = (event) => event.target.value || attributes("search").onchange(event);
  const finder = { type: "search", placeholder: "Model, dataset or run id", onsearch };
  const choice = (name, choices) =>
    select([["", "Any"], ...choices], filters[name], attributes(name));
  return h(
    "div",
    { class: "fields" },
    field({ label: "Search" }, textInput(filters.search, { ...finder, ...attributes("search") })),
    field({ label: "Dataset" }, choice("dataset", datasets)),
    field({ label: "Status" }, choice("status", STATUSES)),
    filters.model && field({ label: "Model name" }, choice("model", [filters.model])),
  );
}

function runPicker(ids) {
  const picked = new Set(ids);
  const compare = button("", () => go(href(["compare"], { run: [...picked] })));

  function update() {
    const isTooMany = picked.size > MOST_SERIES;
    compare.disabled = picked.size < 2 || isTooMany;
    compare.textContent = `Compare ${isTooMany ? `at most ${MOST_SERIES}` : picked.size || ""}`;
  }

  function cell(run) {
    function onchange({ target }) {
      if (target.checked) picked.add(run.id);
      else picked.delete(run.id);
      remember({ pick: [...picked] });
      update();
    }
    return checkbox(picked.has(run.id), { onchange, "aria-label": `Pick ${runName(run)}` });
  }

  update();
  const title = h("span", { class: "unseen" }, "Pick");
  return { picked, compare, column: { title, kind: "pick", cell } };
}

function runColumns(datasetNames, live) {
  const name = (run) => [
    link(runName(run), href(["runs", run.id])),
    exampleBadge(run),
    h("p", { class: "hint" }, dotted(specSummary(run.spec))),
  ];
  const dataset = ({ spec }) => datasetNames.get(spec.dataset) ?? shortId(spec.dataset);
  return [
    { title: "Run", kind: "name", cell: name },
    { title: "Status", cell: live(runBadge) },
    { title: "Dataset", kind: "wraps optional", cell: dataset },
    { title: "Iterations", kind: "number optional", cell: live((run) => number(run.iterations)) },
    { title: "Training cost", kind: "number optional", cell: live((run) => number(run.cost)) },
    { title: "Took", kind: "number optional", cell: live(runTime) },
    { title: "Submitted", kind: "number optional", cell: (run) => moment(run.created_at) },
  ];
}

/** Wraps a column's `cell`, so that it stays up to date in place while its run is unfinished. */
function liveCells(signal) {
  const updatesById = new Map();

  async function refresh() {
    for (const [id, updates] of updatesById) {
      const run = await get(["runs", id], { signal }).catch(nullIfGone);
      if (run) updates.forEach((update) => update(run));
      if (!run || hasEnded(run)) updatesById.delete(id);
    }
  }

  poll(signal, () => updatesById.size > 0, refresh);
  return (cell) => (run) => {
    const slot = h("span", {}, cell(run));
    const update = (newer) => fill(slot, cell(newer));
    if (!hasEnded(run)) updatesById.set(run.id, [...(updatesById.get(run.id) ?? []), update]);
    return slot;
  };
}
