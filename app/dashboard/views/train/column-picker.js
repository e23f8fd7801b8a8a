// Tick boxes for a run's inputs.

import { h } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { checkbox, textInput } from "../../parts/form.js";
import { button } from "../../parts/page.js";

const MANY = 12;

/** `read(values)` is undefined when all are ticked, as that is what the service does anyway. */
export function columnPicker({ columns, rows }, chosen) {
  const options = columns.map(({ name, type, distinct }) => {
    const isIdentifier = type === "text" && distinct > Math.max(10, rows / 2);
    const box = checkbox(Array.isArray(chosen) ? chosen.includes(name) : !isIdentifier);
    const words = [h("span", { title: name }, name), type !== "number" && h("small", {}, type)];
    return { name, isIdentifier, box, label: h("label", { class: "check" }, box, words) };
  });
  const tally = h("span", { class: "muted" });
  const search = textInput("", {
    type: "search",
    placeholder: "Find",
    "aria-label": "Find inputs",
  });

  function tickShown(checked) {
    for (const { box, label } of options) if (!label.hidden) box.checked = checked;
    element.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function read({ target, weights }) {
    const wanted = search.value.trim().toLowerCase();
    const isOffered = ({ name }) => name !== target && name !== weights;
    for (const option of options) {
      option.label.hidden = !isOffered(option) || !option.name.toLowerCase().includes(wanted);
    }
    const offered = options.filter(isOffered);
    const ticked = offered.filter(({ box }) => box.checked).map(({ name }) => name);
    tally.textContent = `${number(ticked.length)} of ${number(offered.length)}`;
    return offered.every(({ box, isIdentifier }) => box.checked && !isIdentifier)
      ? undefined
      : ticked;
  }

  const tools = [
    columns.length > MANY && search,
    button("All", () => tickShown(true)),
    button("None", () => tickShown(false)),
    tally,
  ];
  const element = h(
    "div",
    { class: "picker wide", role: "group" },
    h("div", { class: "row" }, tools),
    h(
      "div",
      { class: "picker-options" },
      options.map(({ label }) => label),
    ),
  );
  return { element, read };
}
