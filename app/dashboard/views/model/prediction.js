// The service's answer for one row.

import { barColumn } from "../../charts/bars.js";
import { h } from "../../lib/dom.js";
import { cellNumber, count, number, percent } from "../../lib/format.js";
import { factor, multiplies, predictorName } from "../../lib/scales.js";
import { notices } from "../../parts/page.js";
import { table } from "../../parts/table.js";
import { ownThreshold } from "./options.js";

const MOST_BARS = 10;

export function prediction(model, sent, answer) {
  const [value] = answer.predictions;
  return [
    h(
      "div",
      {},
      h("p", { class: "muted" }, model.target),
      h("output", { class: "answer" }, model.classes ? String(value) : number(value, 6)),
      h("p", {}, answer.lower && intervalText(model, sent, answer)),
      model.classes?.length === 2 &&
        h("p", {}, `At a threshold of ${sent.threshold ?? ownThreshold(model)}`),
    ),
    notices(answer.warnings ?? []),
    answer.probabilities && probabilities(answer),
    shares(model, sent, answer),
  ];
}

function intervalText(model, { interval }, { lower: [low], upper: [high] }) {
  const name = `${percent(interval)} prediction interval (${model.intervals})`;
  return `${name}: ${number(low, 6)} to ${number(high, 6)}`;
}

function probabilities({ classes, probabilities: [chances] }) {
  const all = d3.sort(d3.zip(classes.map(String), chances), ([, chance]) => -chance);
  const rows = all.slice(0, MOST_BARS);
  const columns = [
    { title: "Class", kind: "wraps", cell: ([name]) => name },
    { title: "Probability", kind: "number", cell: ([, chance]) => percent(chance) },
    barColumn(rows, ([, chance]) => chance, 1),
  ];
  return table("Probabilities", columns, rows);
}

/** From the baseline, by what each input adds, to the linear predictor. */
function shares(model, sent, answer) {
  const { label, parts } = explained(model, answer);
  const isByInput = sent.explain === "inputs";
  const start = isByInput ? "baseline" : "intercept";
  const inputs = new Map(isByInput ? Object.entries(sent.rows[0]) : []);
  const others = Object.entries(parts).filter(([name, share]) => name !== start && share);
  const sorted = d3.sort(others, ([, share]) => -Math.abs(share));
  const rest = sorted.splice(MOST_BARS);
  if (rest.length) sorted.push([count(rest.length, "other"), d3.sum(rest, ([, share]) => share)]);
  const rows = [
    { name: isByInput ? "Baseline" : "Intercept", share: parts[start] ?? 0, isSum: true },
    ...sorted.map(([name, share]) => ({ name, share, value: inputs.get(name) })),
    { name: "This row", share: d3.sum(Object.values(parts)), isSum: true },
  ];
  const signed = ({ share, isSum }) => (share > 0 && !isSum ? "+" : "") + number(share);
  const restored = ({ share, isSum }) => (isSum ? number(Math.exp(share)) : factor(share));
  const columns = [
    { title: isByInput ? "Input" : "Feature", kind: "wraps", cell: nameAndValue },
    { title: "Adds", kind: multiplies(model) ? "number optional" : "number", cell: signed },
    multiplies(model) && { title: "Multiplies", kind: "number", cell: restored },
    barColumn(rows, ({ share, isSum }) => (isSum ? null : share)),
  ];
  return h(
    "div",
    { class: "shares" },
    h("p", { class: "hint" }, `What makes up ${predictorName(model, label)}:`),
    table("Shares", columns.filter(Boolean), rows),
  );
}

/** Past two classes: the likeliest one's shares or, if it is the reference, its closest rival's. */
function explained(model, { classes, probabilities, contributions: [parts] }) {
  if (!(classes?.length > 2)) return { parts };
  const ranked = d3.sort(classes.map(String).entries(), ([at]) => -probabilities[0][at]);
  const [, label] = ranked.find(([, name]) => Object.values(parts[name] ?? {}).some(Boolean)) ?? [];
  return { label, parts: parts[label] ?? {} };
}

function nameAndValue({ name, value }) {
  const text = typeof value === "number" ? cellNumber(value) : String(value ?? "missing");
  return [name, value !== undefined && h("span", { class: "muted" }, ` = ${text}`)];
}
