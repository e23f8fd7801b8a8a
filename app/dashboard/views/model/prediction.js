// The service's answer for one row.

import { h } from "../../lib/dom.js";
import { count, number, percent } from "../../lib/format.js";
import { notices } from "../../parts/page.js";
import { table } from "../../parts/table.js";

const MOST_BARS = 10;

export function prediction(model, answer, interval) {
  const [value] = answer.predictions;
  const range = answer.lower && `${number(answer.lower[0], 6)} to ${number(answer.upper[0], 6)}`;
  return h(
    "div",
    { class: "stack" },
    h(
      "div",
      {},
      h("p", { class: "muted" }, model.target),
      h("output", { class: "answer" }, model.classes ? String(value) : number(value, 6)),
      range && h("p", {}, `${percent(interval)} prediction interval: ${range}`),
    ),
    notices(answer.warnings ?? []),
    answer.probabilities && probabilities(answer),
    answer.contributions && contributions(model, answer.contributions[0]),
  );
}

function probabilities({ classes, probabilities: [shares] }) {
  const rows = d3.sort(d3.zip(classes.map(String), shares), ([, share]) => -share);
  return barTable(["Class", "Probability"], rows.slice(0, MOST_BARS), [0, 1], percent);
}

function contributions(model, shares) {
  const nonZero = Object.entries(shares).filter(([, share]) => share);
  const sorted = d3.sort(nonZero, ([, share]) => -Math.abs(share));
  const rest = sorted.slice(MOST_BARS);
  const rows = sorted.slice(0, MOST_BARS);
  if (rest.length) rows.push([count(rest.length, "other"), d3.sum(rest, ([, share]) => share)]);
  const scale = model.classes ? " to the log odds" : model.target_transform ? " to the log" : "";
  const domain = d3.extent([0, ...rows.map(([, share]) => share)]);
  return barTable(["Feature", `Adds${scale}`], rows, domain, number);
}

/** Rows of [name, value], each with a bar from zero. */
function barTable([nameTitle, valueTitle], rows, domain, format) {
  const place = d3.scaleLinear(domain, [0, 100]);

  function bar([, value]) {
    const [left, right] = d3.extent([place(0), place(value)]);
    const style = { marginLeft: `${left}%`, width: `${right - left}%` };
    return h("span", { class: `bar ${value < 0 ? "negative" : ""}`, style });
  }

  const columns = [
    { title: nameTitle, kind: "wraps", cell: ([name]) => name },
    { title: valueTitle, kind: "number", cell: ([, value]) => format(value) },
    { title: h("span", { class: "unseen" }, "As a bar"), kind: "bars", cell: bar },
  ];
  return table(valueTitle, columns, rows);
}
