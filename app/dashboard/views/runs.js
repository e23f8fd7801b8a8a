// The list of runs, from which some can be picked to compare.

import { MOST_SERIES } from "../charts/chart.js";
import { get, nullIfGone } from "../lib/api.js";
import { hasEnded, runName, runTime, specSummary } from "../lib/describe.js";
import { fill, h } from "../lib/dom.js";
import { moment, number, shortId } from "../lib/format.js";
import { OPTIONS } from "../lib/options.js";
import { go, href, remember } from "../lib/routes.js";
import { poll, sleep, throttled } from "../lib/timing.js";
import { datasetChoices } from "../parts/datasets.js";
import { checkbox, field, select, textInput } from "../parts/form.js";
import {
  button,
  dotted,
  empty,
  errorNotice,
  exampleBadge,
  link,
  linkButton,
  page,
} from "../parts/page.js";
import { runBadge } from "../parts/run-status.js";
import { listTable } from "../parts/table.js";

const STATUSES = OPTIONS.RunFilters.find(({ path }) => path === "status").choices;
const TYPING_MS = 250;

export async function runsView({ query, signal }) {
  const filters = Object.fromEntries(
    ["dataset", "status", "model", "search"].map((name) => [name, query.get(name) ?? ""]),
  );
  const { dataset, model } = filters;
  const datasets = await datasetChoices(signal, dataset);
  const results = h("div");
  const picker = runPicker(query.getAll("pick"), results);
  const names = new Map(datasets.map(([id, , name]) => [id, name]));
  const columns = [picker.column, ...runColumns(names, liveCells(signal))];
  const newRun = () => linkButton("New run", href(["train"], { dataset, model }), "primary");
  const isFiltered = () => Object.values(filters).some(Boolean);
  const noMatch = () =>
    empty("No run matches these filters.", linkButton("Show all runs", href(["runs"])));

  function load() {
    // The list calls a run with no model name "Run 1a2b3c4d", and the service knows only its id.
    const search = filters.search.replace(/^run (?=[0-9a-f]{4,}$)/i, "");
    const asked = { ...filters, search };
    return listTable({ label: "Runs", columns, path: ["runs"], query: asked, signal });
  }

  // A search replaces only the list, so that typing and ticking go on undisturbed.
  const refresh = throttled(async () => {
    const content = await load().catch(errorNotice);
    // A click is lost if its row is replaced between the press and the release.
    while (results.matches(":active")) await sleep(50);
    fill(results, content ?? noMatch());
    picker.update();
  }, TYPING_MS);

  function onSearch(text) {
    filters.search = text.trim();
    remember({ search: filters.search, shown: null });
    refresh();
  }

  const list = await load();
  if (!list && !isFiltered()) {
    const nothing = empty("No runs yet. A run trains one model on one dataset.", newRun());
    return page({ title: "Runs" }, h("div", { class: "card" }, nothing));
  }
  fill(results, list ?? noMatch());
  const subtitle = "Each run trains one model version. Tick a few to compare them.";
  return page(
    { title: "Runs", subtitle, actions: [picker.buttons, newRun()] },
    h("div", { class: "card stack" }, filterBar(filters, datasets, picker, onSearch), results),
  );
}

function filterBar(filters, datasets, { picked }, onSearch) {
  const choice = (name, choices) =>
    select([["", "Any"], ...choices], filters[name], {
      id: `filter-${name}`,
      onchange: ({ target }) =>
        go(href(["runs"], { ...filters, [name]: target.value, pick: [...picked] })),
    });
  const search = textInput(filters.search, {
    type: "search",
    placeholder: "Model, dataset or run id",
    oninput: () => onSearch(search.value),
  });
  return h(
    "div",
    { class: "fields" },
    field({ label: "Search" }, search),
    field({ label: "Dataset" }, choice("dataset", datasets)),
    field({ label: "Status" }, choice("status", STATUSES)),
    filters.model && field({ label: "Model name" }, choice("model", [filters.model])),
  );
}

/** Picks outlast the filters. `update()` brings the buttons and the boxes in `list` up to date. */
function runPicker(ids, list) {
  const picked = new Set(ids);
  const compare = button("", () => go(href(["compare"], { run: [...picked] })));
  const clear = button("Clear picks", () => change(() => picked.clear()));

  function update() {
    const isTooMany = picked.size > MOST_SERIES;
    compare.disabled = picked.size < 2 || isTooMany;
    compare.textContent = `Compare ${isTooMany ? `at most ${MOST_SERIES}` : picked.size || ""}`;
    clear.hidden = picked.size === 0;
    for (const box of list.querySelectorAll("[type=checkbox]")) box.checked = picked.has(box.value);
  }

  function change(edit) {
    edit();
    remember({ pick: [...picked] });
    update();
  }

  function cell(run) {
    const onchange = ({ target }) =>
      change(() => (target.checked ? picked.add(run.id) : picked.delete(run.id)));
    const label = `Pick ${runName(run)}`;
    return checkbox(picked.has(run.id), { onchange, value: run.id, "aria-label": label });
  }

  update();
  const title = h("span", { class: "unseen" }, "Pick");
  return { picked, update, buttons: [clear, compare], column: { title, kind: "pick", cell } };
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
