// A name's versions, some of them side by side, and promoting one.

import { get, nullIfGone, send } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { fill, h } from "../../lib/dom.js";
import { moment, NONE, number } from "../../lib/format.js";
import { metricsAmong, score } from "../../lib/metrics.js";
import { go, href, remember } from "../../lib/routes.js";
import { confirmedButton } from "../../parts/confirm.js";
import { checkbox } from "../../parts/form.js";
import { badge, card, empty, link, linkButton } from "../../parts/page.js";
import { browsableTable, listTable, table } from "../../parts/table.js";
import { coefficientName, estimateText } from "./coefficients.js";

export function promoteButton(model) {
  const words = {
    label: "Promote",
    question: `Make ${modelRef(model)} the live version?`,
    consequence: `Within a second, callers who name ${model.name} get its predictions.`,
  };
  return confirmedButton(words, async () => {
    await send("PUT", ["models", model.name, "live"], { version: model.version });
    go();
  });
}

export async function versionsTab({ model, query, signal }) {
  const load = (ref) => get(["models", ref], { signal }).catch(nullIfGone);
  const asked = query.getAll("pick").map((version) => load(`${model.name}:${version}`));
  const first = await Promise.all(asked.length ? asked : usualPicks(model, signal));
  const picked = new Map(first.filter(Boolean).map((one) => [one.version, one]));
  const comparison = h("div", { class: "stack" });
  const compare = () => fill(comparison, sideBySide([...picked.values()]));

  function pickBox(one) {
    function onchange({ target }) {
      if (target.checked) picked.set(one.version, one);
      else picked.delete(one.version);
      remember({ pick: [...picked.keys()] });
      compare();
    }
    const label = `Compare version ${one.version}`;
    return checkbox(picked.has(one.version), { onchange, "aria-label": label });
  }

  const columns = [
    { title: h("span", { class: "unseen" }, "Compare"), kind: "pick", cell: pickBox },
    {
      title: "Version",
      kind: "name",
      cell: (one) => link(modelRef(one), href(["models", modelRef(one)])),
    },
    { title: "Live", cell: (one) => (one.live ? badge("live", "good") : promoteButton(one)) },
    { title: "Training", kind: "optional", cell: (one) => score(one.metrics) },
    { title: "Validation", kind: "optional", cell: (one) => score(one.validation_metrics) },
    { title: "Made", kind: "number optional", cell: (one) => moment(one.created_at) },
  ];
  const path = ["models", model.name, "versions"];
  const list = await listTable({ label: "Versions", columns, path, signal });
  const start = { model: model.name, dataset: model.dataset, target: model.target };
  const actions = linkButton("Train a new version", href(["train"], start));
  compare();
  return [card({ title: "Versions", actions }, list), card({ title: "Side by side" }, comparison)];
}

/** This version, the live one and the newest. */
function usualPicks(model, signal) {
  const newest = get(["models", model.name, "versions"], { query: { limit: 1 }, signal });
  const live = model.live ? model : get(["models", model.name], { signal });
  return [model, live, newest.then(({ items }) => items[0])];
}

function sideBySide(picked) {
  if (!picked.length) return empty("Tick versions above to compare them.");
  const versions = d3.sort(picked, (one) => one.version);
  // A row is { name, text(version) }.
  const columns = (title) => [
    { title, kind: "name first", cell: (row) => row.name },
    ...versions.map((one) => ({
      title: [`Version ${one.version}`, one.live && h("p", { class: "hint" }, "live")],
      kind: "number",
      cell: (row) => row.text(one),
    })),
  ];
  const rows = coefficientRows(versions);
  const nameOf = (row) => row.name;
  return [
    table("Metrics by version", columns("Metric"), metricRows(versions)),
    browsableTable({ label: "Coefficients by version", columns: columns("Feature"), rows, nameOf }),
  ];
}

function metricRows(versions) {
  const rowsOf = (set, suffix) =>
    metricsAmong(...versions.map((one) => one[set]))
      .filter((metric) => metric.isHeadline)
      .map(({ label, text }) => ({ name: label + suffix, text: (one) => text(one[set]) }));
  const target = (one) => (one.target_transform ? `log(${one.target})` : one.target);
  return [
    { name: "Target", text: target },
    { name: "Inputs", text: (one) => number(one.inputs.length) },
    ...rowsOf("metrics", ""),
    ...rowsOf("validation_metrics", " in validation"),
  ];
}

function coefficientRows(versions) {
  const byName = ({ coefficients }) => new Map(coefficients.map((c) => [coefficientName(c), c]));
  const byVersion = new Map(versions.map((one) => [one, byName(one)]));
  const names = new Set([...byVersion.values()].flatMap((known) => [...known.keys()]));
  return Array.from(names, (name) => ({
    name,
    text(one) {
      const coefficient = byVersion.get(one).get(name);
      return coefficient ? estimateText(coefficient) : NONE;
    },
  }));
}
