// Bars from zero, as a column of a table.

import { h } from "../lib/dom.js";

/** `valueOf(row)` is null for a row that has no bar. The scale reaches at least as far as `least`. */
export function barColumn(rows, valueOf, least = 0) {
  const place = d3.scaleLinear(d3.extent([0, least, ...rows.map(valueOf)]), [0, 100]);

  function cell(row) {
    const value = valueOf(row);
    if (value === null) return null;
    const [left, right] = d3.extent([place(0), place(value)]);
    const style = { marginLeft: `${left}%`, width: `${right - left}%` };
    return h("span", { class: `bar ${value < 0 ? "negative" : ""}`, style });
  }

  return { title: h("span", { class: "unseen" }, "As a bar"), kind: "bars", cell };
}
