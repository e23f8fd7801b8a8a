// The inputs whose effects must run one way, each with its direction.

import { fill, h } from "../../lib/dom.js";
import { select } from "../../parts/form.js";

const DIRECTIONS = [
  ["increasing", "Increasing"],
  ["decreasing", "Decreasing"],
  ["", "Either way"],
];

/** `read()` gives the directions by column, or undefined if there are none. */
export function directionPicker({ columns }, given) {
  const chosen = new Map(Object.entries(given && typeof given === "object" ? given : {}));
  const rows = h("div", { class: "stack" });
  const adder = h("select", { "aria-label": "Add a monotone input", oninput: add });
  let target = null;

  function add() {
    if (adder.value) chosen.set(adder.value, "increasing");
    drawRows();
  }

  function row([name, direction]) {
    const oninput = () => chosen.set(name, control.value);
    const control = select(DIRECTIONS, direction, { "aria-label": `Effect of ${name}`, oninput });
    return h("label", { class: "row" }, h("span", {}, name), control);
  }

  function drawRows() {
    fill(rows, [...chosen].map(row));
    const free = columns.map(({ name }) => name).filter((one) => one !== target && !chosen.has(one));
    fill(adder, [...select([["", "Add an input"], ...free], "").options]);
    adder.value = "";
  }

  function offer(offered) {
    if (offered.target === target) return;
    ({ target } = offered);
    drawRows();
  }

  function read() {
    const entries = [...chosen].filter(([, direction]) => direction);
    return entries.length ? Object.fromEntries(entries) : undefined;
  }

  function clear() {
    chosen.clear();
    drawRows();
  }

  drawRows();
  return { element: h("div", { class: "stack", role: "group" }, rows, adder), read, offer, clear };
}
