// Tick boxes for some of a dataset's columns.

import { h } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { checkbox, textInput } from "../../parts/form.js";
import { button } from "../../parts/page.js";

const MANY = 12;
const WHY_SKIPPED = {
  identifier: "an identifier",
  row_number: "a row number or id",
  gaps: "too many gaps",
  levels: "too many levels",
};

/**
 * A box follows the defaults that `offer` gives until the user sets it. `read()` is undefined while
 * the ticks are those defaults.
 */
export function columnPicker({ label, columns }, chosen) {
  const own = new Map(Array.isArray(chosen) ? columns.map(({ name }) => [name, false]) : []);
  for (const name of own.size ? chosen : []) own.set(name, true);
  let offered = { target: null, inputs: new Set(), skipped: new Map() };

  // A ticked name that the dataset lacks stays in sight, so that it is never dropped unseen.
  const known = new Set(columns.map(({ name }) => name));
  const absent = [...own.keys()].filter((name) => !known.has(name));
  const listed = [...absent.map((name) => ({ name, type: "not in this dataset" })), ...columns];

  const options = listed.map(({ name, type }) => {
    const oninput = () => own.set(name, box.checked);
    const box = checkbox(false, { "aria-label": name, oninput });
    const note = h("small");
    const row = h("label", { class: "check" }, box, h("span", {}, name, " ", note));
    return { name, type, box, note, row };
  });
  const tally = h("span", { class: "muted", role: "status" });
  const finder = { type: "search", placeholder: "Find", "aria-label": `Find in ${label}` };
  const search = textInput("", finder);
  const usable = () => options.filter(({ name }) => name !== offered.target);
  const ticked = () => usable().flatMap(({ name, box }) => (box.checked ? [name] : []));

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    for (const { name, type, box, note, row } of options) {
      box.checked = own.get(name) ?? offered.inputs.has(name);
      note.textContent = WHY_SKIPPED[offered.skipped.get(name)] ?? (type === "number" ? "" : type);
      row.hidden = name === offered.target || !name.toLowerCase().includes(wanted);
    }
    tally.textContent = `${number(ticked().length)} of ${number(usable().length)}`;
  }

  function offer({ target, inputs = [], skipped = {} }) {
    offered = { target, inputs: new Set(inputs), skipped: new Map(Object.entries(skipped)) };
    draw();
  }

  function read() {
    const names = ticked();
    const { inputs } = offered;
    const isDefault = names.length === inputs.size && names.every((name) => inputs.has(name));
    return isDefault ? undefined : names;
  }

  function tool(text, change) {
    return button(text, () => {
      change();
      for (const kind of ["input", "change"]) {
        element.dispatchEvent(new Event(kind, { bubbles: true }));
      }
    });
  }

  const tickShown = (checked) => () => {
    for (const { name, row } of options) if (!row.hidden) own.set(name, checked);
  };
  const tools = [
    columns.length > MANY && search,
    tool("All", tickShown(true)),
    tool("None", tickShown(false)),
    tool("Default", () => own.clear()),
    tally,
  ];
  const rows = options.map(({ row }) => row);
  const element = h(
    "div",
    { class: "picker wide", role: "group", oninput: draw },
    h("div", { class: "row" }, tools),
    h("div", { class: "picker-options" }, rows),
  );
  draw();
  return { element, read, offer, ticked };
}
