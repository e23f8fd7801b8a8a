// One dataset: how it was read, its columns and its rows.

import { get, Problem, send } from "../lib/api.js";
import { datasetName } from "../lib/describe.js";
import { fill, h } from "../lib/dom.js";
import { cellNumber, count, moment, NONE, number, percent, timestamp } from "../lib/format.js";
import { go, href, remember } from "../lib/routes.js";
import { deleteButton, formDialog } from "../parts/confirm.js";
import { field, form, submitButton, textInput } from "../parts/form.js";
import {
  badge,
  button,
  card,
  errorNotice,
  exampleBadge,
  link,
  linkButton,
  notices,
  page,
} from "../parts/page.js";
import { optionsInWords } from "../parts/reading-options.js";
import { browsableTable, pager, table } from "../parts/table.js";
import { uploadForm } from "../parts/upload.js";

const ROWS_A_PAGE = 15;
const MOST_COLUMNS_IN_ROWS = 200;

export async function datasetView({ parts: [id], query, signal }) {
  const dataset = await get(["datasets", id], { signal });
  const subtitle = [
    count(dataset.rows, "row"),
    count(dataset.columns.length, "column"),
    moment(dataset.created_at),
    dataset.extends && link("extends another dataset", href(["datasets", dataset.extends])),
    h("code", {}, id),
  ];
  const actions = [
    linkButton("Train a model", href(["train"], { dataset: id }), "primary"),
    linkButton("Its runs", href(["runs"], { dataset: id })),
    button("Rename", () => rename(dataset)),
    deleteButton({
      name: datasetName(dataset),
      consequence: "Its rows cannot be brought back. Its models and extensions keep working.",
      path: ["datasets", id],
      next: href(["datasets"]),
    }),
  ];
  const moreHint = "Makes a new dataset of these rows and the file's. This one stays as it is.";
  return page(
    { title: datasetName(dataset), badge: exampleBadge(dataset), subtitle, actions },
    readingCard(dataset),
    await rowsCard(dataset, Number(query.get("row")) || 0, signal),
    card(
      { title: "Columns", hint: "A dot marks the mean, between the least and the greatest." },
      profiles(dataset),
    ),
    card({ title: "Add rows", hint: moreHint }, uploadForm({ base: dataset, signal })),
  );
}

function rename({ id, name }) {
  const input = textInput(name, { autofocus: true });
  const save = () => send("PATCH", ["datasets", id], { name: input.value }).then(() => go());
  const hint = "Its id, its rows and its runs stay as they are.";
  const words = { title: "Name this dataset", label: "Save" };
  formDialog(words, save, field({ label: "Name", hint, path: "name" }, input));
}

function readingCard({ options, notes }) {
  const given = optionsInWords(options).map(({ label, value }) => `${label} (${value})`);
  const hint = given.length ? `With these options: ${given.join(", ")}.` : "With no options.";
  return card(
    { title: "How it was read", hint: `${hint} Each column's own reading is under Columns.` },
    h("div", { class: "stack" }, notices(notes, "info")),
  );
}

/** Rows are numbered from 0, as the service's messages number them. */
async function rowsCard(dataset, firstRow, signal) {
  const slot = h("div", { class: "rows" });
  const pages = pager(ROWS_A_PAGE, move, 0);
  const shown = dataset.columns.slice(0, MOST_COLUMNS_IN_ROWS);
  const columns = [
    { title: "Row", kind: "number muted", cell: ({ place }) => number(place) },
    ...shown.map((column) => ({
      title: h("span", {}, column.name),
      kind: column.type === "number" && "number",
      cell: ({ values }) => cellText(values[column.name], column.type),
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

function cellText(value, type) {
  if (value === null) return h("span", { class: "gap" }, "missing");
  if (type === "timestamp") return timestamp(value);
  return type === "text" ? h("span", { class: "clipped", title: value }, value) : String(value);
}

function profiles({ columns: rows, rows: total }) {
  const missing = (column) =>
    column.missing ? `${number(column.missing)} (${percent(column.missing / total)})` : NONE;
  const columns = [
    { title: "Name", kind: "name", cell: (column) => column.name },
    { title: "Type", cell: (column) => badge(column.type), sortBy: (column) => column.type },
    { title: "Missing", kind: "number", cell: missing, sortBy: (column) => column.missing },
    { title: "Least", kind: "number", cell: (column) => figure(column, "min") },
    { title: "Mean", kind: "number", cell: (column) => figure(column, "mean") },
    { title: "Greatest", kind: "number", cell: (column) => figure(column, "max") },
    { title: "Values", cell: spread },
    { title: "Read with", kind: "wraps muted", cell: ({ reading }) => readingText(reading ?? {}) },
  ];
  return browsableTable({ label: "Columns", columns, rows, nameOf: (column) => column.name });
}

function readingText({ decimal, formatted, sign, date_order: order, zone, ...reading }) {
  const words = [
    formatted && decimal && `a decimal ${decimal === "," ? "comma" : "point"}`,
    sign && `${sign} dropped`,
    order && `the ${order === "dmy" ? "day" : "month"} first`,
    zone === "offset" && "times moved to UTC",
    reading.gaps && `${reading.gaps.join(" or ")} as missing`,
    reading.kept && `${reading.kept.join(" or ")} as a level`,
    reading.verbatim && "its text as written",
    reading.digits && "leading zeros kept",
  ];
  return words.filter(Boolean).join("; ") || NONE;
}

function figure(column, name) {
  const value = column[name];
  if (value === null || column.type === "boolean") return NONE;
  return column.type === "timestamp" ? value.slice(0, 10) : cellNumber(value);
}

/** For numbers and times, where the mean lies in the range: far to one side means skew. */
function spread({ type, distinct, ...column }) {
  if (type === "text") return distinct === null ? NONE : count(distinct, "level");
  if (column.mean === null) return NONE;
  if (type === "boolean") return `${percent(column.mean)} true`;
  const read = type === "timestamp" ? Date.parse : Number;
  const [min, mean, max] = [column.min, column.mean, column.max].map(read);
  if (min === max) return "constant";
  const share = (mean - min) / (max - min);
  const title = `The mean lies ${percent(share)} of the way from the least to the greatest`;
  const dot = h("span", { class: "dot", style: { left: `${100 * share}%` } });
  return h("span", { class: "gauge", role: "img", title }, dot);
}
