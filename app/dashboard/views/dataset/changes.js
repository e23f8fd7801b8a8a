// Dialogs that derive a new dataset from the one that is shown, and then show the new one.

import { get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { number, percent } from "../../lib/format.js";
import { go, href } from "../../lib/routes.js";
import { formDialog } from "../../parts/confirm.js";
import { checkbox, field, select, textInput } from "../../parts/form.js";
import { awaited } from "../../parts/page.js";
import { readingOptions } from "../../parts/reading-options.js";
import { browsableTable } from "../../parts/table.js";
import { cellText } from "./rows.js";

export const TYPES = {
  number: "numbers",
  text: "text",
  timestamp: "timestamps",
  boolean: "booleans",
};
const MOST_VALUES = 1000;
const RESULT = "This makes a new dataset under the same name, and keeps the present one.";

export async function derive(dataset, changes) {
  const made = await send("POST", ["datasets", dataset.id, "derive"], changes);
  go(href(["datasets", made.id]));
}

/** Shows a column's values, and lets the user choose its type and its missing codes. */
export function changeColumn(dataset, column, wantedType = column.type) {
  const type = select(Object.keys(TYPES), wantedType);
  const typed = h("textarea", { rows: 1 });
  const ticked = new Set();
  const styles = readingOptions("If the cells are ambiguous", ["decimal", "date_order"]);
  styles.element.open = wantedType !== column.type;

  async function apply() {
    const codes = [...ticked, ...typed.value.split("\n").filter((code) => code.trim())];
    const changes = {
      ...(type.value !== column.type && { types: { [column.name]: type.value } }),
      ...(codes.length > 0 && { missing: { [column.name]: codes } }),
    };
    if (Object.keys(changes).length) await derive(dataset, { ...changes, ...styles.read() });
  }

  const hint = "A cell that does not fit the type becomes a gap.";
  formDialog(
    { title: column.name, label: "Apply" },
    apply,
    field({ label: "Type", path: "types", hint }, type),
    awaited(valuesTable(dataset, column, ticked)),
    field({ label: "Other values that mean missing", path: "missing", hint: "One a line." }, typed),
    styles.element,
    h("p", { class: "hint" }, RESULT),
  );
}

async function valuesTable(dataset, column, ticked) {
  const query = { column: column.name, limit: MOST_VALUES };
  const { values, exact } = await get(["datasets", dataset.id, "values"], { query });
  const tick = ({ value }) =>
    checkbox(ticked.has(String(value)), {
      "aria-label": `${value} means missing`,
      onchange: ({ target }) => ticked[target.checked ? "add" : "delete"](String(value)),
    });
  const columns = [
    { title: "Value", cell: ({ value }) => cellText(value, column) },
    { title: exact ? "Rows" : "Rows, at least", kind: "number", cell: (one) => number(one.rows) },
    { title: "Share", kind: "number", cell: (one) => percent(one.rows / dataset.rows) },
    column.type !== "boolean" && { title: "Missing", cell: tick },
  ].filter(Boolean);
  const nameOf = ({ value }) => String(value);
  const rest = `These are the ${number(MOST_VALUES)} commonest values.`;
  return [
    browsableTable({ label: "Values", columns, rows: values, nameOf, size: 6 }),
    values.length === MOST_VALUES && h("p", { class: "hint" }, rest),
  ];
}

export function filterRows(dataset) {
  const filter = textInput("", { autofocus: true });
  const hint = "A condition such as `day >= '2025-01-01'`.";
  formDialog(
    { title: "Filter rows", label: "Apply" },
    () => derive(dataset, { filter: filter.value }),
    field({ label: "Keep the rows where", path: "filter", hint }, filter),
    h("p", { class: "hint" }, RESULT),
  );
}
