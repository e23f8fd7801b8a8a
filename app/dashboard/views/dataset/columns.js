// The table of a dataset's columns, with the way that each was read.

import { h } from "../../lib/dom.js";
import {
  cellNumber,
  clockText,
  count,
  NONE,
  number,
  percent,
  sentenceCase,
} from "../../lib/format.js";
import { badge, button } from "../../parts/page.js";
import { browsableTable } from "../../parts/table.js";
import { changeColumn } from "./changes.js";
import { needsAttention } from "./notes.js";

const FORMATS = {
  time_of_day: "times of day as hours",
  duration: "durations as seconds",
  yes_no: "yes and no",
};

export function columnsTable(dataset) {
  const { columns: rows, rows: total } = dataset;
  const change = (column) => {
    const element = button("Change", () => changeColumn(dataset, column), "quiet");
    element.ariaLabel = `Change ${column.name}`;
    return element;
  };
  const missing = (column) =>
    column.missing ? `${number(column.missing)} (${percent(column.missing / total)})` : NONE;
  const columns = [
    { title: "Name", kind: "name", cell: (one) => [one.name, noteMark(dataset, one)] },
    { title: "Type", cell: (column) => badge(column.type), sortBy: (column) => column.type },
    { title: "Missing", kind: "number", cell: missing, sortBy: (column) => column.missing },
    { title: "Least", kind: "number", cell: (column) => figure(column, "min") },
    { title: "Mean", kind: "number", cell: (column) => figure(column, "mean") },
    { title: "Greatest", kind: "number", cell: (column) => figure(column, "max") },
    { title: "Values", cell: spread },
    { title: "Read with", kind: "wraps muted", cell: ({ reading }) => readingText(reading ?? {}) },
    { title: h("span", { class: "unseen" }, "Actions"), cell: change },
  ];
  return browsableTable({ label: "Columns", columns, rows, nameOf: (column) => column.name });
}

function noteMark({ notes }, { name }) {
  const own = notes.filter((note) => Object.hasOwn(note.columns ?? {}, name));
  if (!own.length) return null;
  const mark = badge("note", own.some(needsAttention) ? "warn" : "plain");
  mark.title = own.map((note) => sentenceCase(note.code)).join(", ");
  return [" ", mark];
}

function readingText({ decimal, formatted, sign, date_order: order, zone, format, ...reading }) {
  const gaps = [...(reading.gaps ?? []), ...(reading.missing ?? [])];
  const words = [
    format && (FORMATS[format] ?? `dates from ${format.replace("_", " ")}`),
    reading.unit && `${reading.unit} dropped`,
    reading.coerced && "other cells as missing",
    reading.latest_year && `two-digit years up to ${reading.latest_year}`,
    reading.parsed_as && `text made from ${reading.parsed_as.type}s`,
    formatted && decimal && `a decimal ${decimal === "," ? "comma" : "point"}`,
    sign && `${sign} dropped`,
    order && `the ${order === "dmy" ? "day" : "month"} first`,
    zone === "offset" && "times moved to UTC",
    gaps.length && `${gaps.join(" or ")} as missing`,
    reading.kept && `${reading.kept.join(" or ")} as a level`,
    reading.verbatim && "its text as written",
    reading.digits && reading.type === "text" && "leading zeros kept",
  ];
  return words.filter(Boolean).join("; ") || NONE;
}

function figure(column, name) {
  const value = column[name];
  if (value === null || column.type === "boolean") return NONE;
  if (column.type === "timestamp") return value.slice(0, 10);
  return clockText(value, column.reading?.format)?.replace(/\.\d+/, "") ?? cellNumber(value);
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
