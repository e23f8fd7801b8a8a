// A name's versions, and some of them side by side.

import { get, nullIfGone } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { fill, h } from "../../lib/dom.js";
import { moment, NONE, number } from "../../lib/format.js";
import { headlinesOf, score } from "../../lib/metrics.js";
import { href, remember } from "../../lib/routes.js";
import { familyName, fittedTarget } from "../../lib/scales.js";
import { deleteButton } from "../../parts/confirm.js";
import { checkbox } from "../../parts/form.js";
import { badge, card, empty, link, linkButton, notice } from "../../parts/page.js";
import { browsableTable, listTable, table } from "../../parts/table.js";
import { coefficientName, estimateText, foldedCoefficients } from "./coefficients.js";
import { ownThreshold } from "./options.js";
import { promoteButton } from "./promotion.js";

// What makes the figures of two versions unlike. Undefined is like anything.
const DIFFERENCES = [
  ["targets", (one) => one.target],
  ["tasks", (one) => one.task],
  ["scales", (one) => one.target_transform],
  ["families", (one) => familyName(one) ?? null],
  ["rows", (one) => `${one.dataset} ${one.metrics.rows}`],
  ["validation rows", (one) => one.validation_metrics?.rows],
  ["weights", (one) => one.weights],
];

/** `shown` is the version whose page this is, which stays unless it is the one to go. */
export function deleteVersionButton(model, shown) {
  return deleteButton({
    name: modelRef(model),
    consequence: "Callers who name this version will get an error. The live version stays.",
    path: ["models", modelRef(model)],
    next: href([
      "models",
      model.version === shown.version ? model.name : modelRef(shown),
      "versions",
    ]),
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

  const actionsOn = (one) =>
    h("div", { class: "row" }, promoteButton(one), deleteVersionButton(one, model));
  const columns = [
    { title: h("span", { class: "unseen" }, "Compare"), kind: "pick", cell: pickBox },
    {
      title: "Version",
      kind: "name",
      cell: (one) => link(modelRef(one), href(["models", modelRef(one)])),
    },
    { title: "Training", kind: "wraps optional", cell: (one) => score(one, one.metrics) },
    {
      title: "Validation",
      kind: "wraps optional",
      cell: (one) => score(one, one.validation_metrics),
    },
    { title: "Made", kind: "number optional", cell: (one) => moment(one.created_at) },
    { title: "Live", cell: (one) => (one.live ? badge("live", "good") : actionsOn(one)) },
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
    unlikeNotice(versions),
    table("Metrics by version", columns("Metric"), metricRows(versions)),
    browsableTable({ label: "Coefficients by version", columns: columns("Feature"), rows, nameOf }),
  ];
}

function unlikeNotice(versions) {
  const differ = (of) => new Set(versions.map(of).filter((one) => one !== undefined)).size > 1;
  const unlike = DIFFERENCES.filter(([, of]) => differ(of));
  const names = new Intl.ListFormat("en").format(unlike.map(([name]) => name));
  const detail = `These versions have different ${names}, so a better figure may not be a better model.`;
  return unlike.length > 0 && notice({ detail });
}

/** A metric has a row for each of its labels, so those on different scales never share one. */
function metricRows(versions) {
  function rowsOf(set, suffix) {
    const entries = versions.flatMap((one) =>
      headlinesOf(one, one[set]).map((metric) => ({ ...metric, one })),
    );
    const byKind = d3.sort(entries, ({ key }) => entries.findIndex((entry) => entry.key === key));
    const byLabel = d3.group(byKind, ({ label }) => label);
    return Array.from(byLabel, ([label, own]) => ({
      name: label + suffix,
      text: (one) => own.find((entry) => entry.one === one)?.text(one[set]) ?? NONE,
    }));
  }
  const isBinary = (one) => one.classes?.length === 2;
  return [
    { name: "Target", text: fittedTarget },
    versions.some(familyName) && {
      name: "Family",
      text: (one) => familyName(one) ?? (one.classes ? NONE : "least squares"),
    },
    versions.some(isBinary) && {
      name: "Threshold",
      text: (one) => (isBinary(one) ? `${ownThreshold(one)} for ${one.classes[1]}` : NONE),
    },
    { name: "Inputs", text: (one) => number(one.inputs.length) },
    ...rowsOf("metrics", ""),
    ...rowsOf("validation_metrics", " in validation"),
  ].filter(Boolean);
}

function coefficientRows(versions) {
  const byName = (one) => new Map(foldedCoefficients(one).map((c) => [coefficientName(c), c]));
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
