// The reader's notes about a dataset, with a button for each remedy.

import { h } from "../../lib/dom.js";
import { form, submitButton } from "../../parts/form.js";
import { card, notice, notices } from "../../parts/page.js";
import { optionsInWords } from "../../parts/reading-options.js";
import { changeColumn, derive, TYPES } from "./changes.js";

// These notes mean that rows or values may be wrong or lost, so they are never folded away.
const WARNINGS = [
  "repeated_rows",
  "cells_as_gaps",
  "stray_cells",
  "stray_dates",
  "mixed_units",
  "possible_dates",
  "possible_missing_code",
  "missing_in_new_rows",
  "short_codes",
];
// With more columns than this, a note has one button for all of them.
const MOST_BUTTONS = 4;

export function needsAttention(note) {
  return WARNINGS.includes(note.code);
}

export function notesCard(dataset) {
  const given = optionsInWords(dataset.options).map(({ label, value }) => `${label} (${value})`);
  const hint = given.length ? `With these options: ${given.join(", ")}.` : "With no options.";
  const isShown = (note) => needsAttention(note) || Boolean(note.remedy);
  const shown = d3.sort(dataset.notes.filter(isShown), (note) => !needsAttention(note));
  const others = dataset.notes.filter((note) => !isShown(note));
  const withRemedy = (note) => [
    notice(note, needsAttention(note) ? "warn" : "info"),
    note.remedy && h("div", { class: "row" }, remedyButtons(dataset, note.remedy)),
  ];
  return card(
    { title: "How it was read", hint: `${hint} Each column's own reading is under Columns.` },
    h("div", { class: "stack" }, shown.map(withRemedy), notices(others, "info")),
  );
}

function remedyButtons(dataset, remedy) {
  const [[kind, changes]] = Object.entries(remedy);
  const entries = Object.entries(changes);
  const label = (names, change) =>
    kind === "types"
      ? `Read ${names} as ${TYPES[change]}`
      : `Mark ${change.join(", ")} as missing in ${names}`;

  function action(text, some) {
    const apply = () =>
      derive(dataset, { [kind]: Object.fromEntries(some) }).catch((error) => {
        if (some.length > 1 || !["decimal", "date_order"].includes(error.field)) throw error;
        // The dialog has the fields that settle an ambiguous column.
        const [[name, type]] = some;
        const column = dataset.columns.find((one) => one.name === name);
        changeColumn(dataset, column, type);
      });
    return form(apply, {}, h("div", { class: "row" }, submitButton(text, "")));
  }

  if (entries.length <= MOST_BUTTONS) return entries.map((one) => action(label(...one), [one]));
  const change = kind === "types" ? entries[0][1] : ["these"];
  return action(label(`all ${entries.length} columns`, change), entries);
}
