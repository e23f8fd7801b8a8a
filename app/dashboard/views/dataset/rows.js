// A dataset's rows, a page at a time.

import { get, Problem } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { clockText, number, timestamp } from "../../lib/format.js";
import { remember } from "../../lib/routes.js";
import { form, submitButton, textInput } from "../../parts/form.js";
import { card, errorNotice } from "../../parts/page.js";
import { pager, table } from "../../parts/table.js";

const ROWS_A_PAGE = 15;
const MOST_COLUMNS_IN_ROWS = 200;

/** Rows are numbered from 0, as the service's messages number them. */
export async function rowsCard(dataset, firstRow, signal) {
  const slot = h("div", { class: "rows" });
  const pages = pager(ROWS_A_PAGE, move, 0);
  const shown = dataset.columns.slice(0, MOST_COLUMNS_IN_ROWS);
  const columns = [
    { title: "Row", kind: "number muted", cell: ({ place }) => number(place) },
    ...shown.map((column) => ({
      title: h("span", {}, column.name),
      kind: column.type === "number" && "number",
      cell: ({ values }) => cellText(values[column.name], column),
    })),
  ];
  let latest = null;

  async function show(wanted) {
    const offset = Math.max(0, Math.min(Math.floor(wanted), dataset.rows - 1));
    const query = { offset, limit: ROWS_A_PAGE };
    const call = (latest = get(["datasets", dataset.id, "rows"], { query, signal }));
    const { rows } = await call;
    if (call !== latest) return;
    const scrolled = slot.firstChild?.scrollLeft ?? 0;
    const placed = rows.map((values, index) => ({ values, place: offset + index }));
    fill(slot, table("Rows", columns, placed)).firstChild.scrollLeft = scrolled;
    pages.update(offset, dataset.rows);
  }

  function move(offset) {
    remember({ row: offset });
    show(offset).catch((error) => fill(slot, errorNotice(error)));
  }

  await show(firstRow);
  const rest = shown.length < dataset.columns.length ? ` The first ${shown.length} columns.` : "";
  const hint = `Numbered from 0, as in messages.${rest}`;
  const actions = dataset.rows > ROWS_A_PAGE && jumpForm(dataset.rows - 1, move);
  return card({ title: "Rows", hint, actions }, slot, pages.element);
}

function jumpForm(last, move) {
  const words = { placeholder: "Go to row", "aria-label": "Go to row" };
  const input = textInput("", { ...words, class: "jump", inputmode: "numeric" });

  function jump() {
    // Messages write a row as 1,234, and it may be pasted so.
    const typed = input.value.trim().replace(/,(?=\d{3}\b)/g, "");
    if (/^\d+$/.test(typed) && Number(typed) <= last) move(Number(typed));
    else throw new Problem({ detail: `Rows go from 0 to ${number(last)}.` });
  }

  return form(jump, { class: "stack" }, h("div", { class: "row" }, input, submitButton("Go", "")));
}

export function cellText(value, { type, reading }) {
  if (value === null) return h("span", { class: "gap" }, "missing");
  if (type === "timestamp") return timestamp(value);
  if (type === "text") return h("span", { class: "clipped", title: value }, value);
  return clockText(value, reading?.format) ?? String(value);
}
