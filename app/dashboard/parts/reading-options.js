// The options that settle what a file leaves ambiguous, wherever a file is read.

import { h } from "../lib/dom.js";
import { field, select, textInput } from "./form.js";

const OPTIONS = [
  {
    path: "delimiter",
    label: "Delimiter",
    choices: ["comma", "semicolon", "tab", "bar", "space"],
  },
  {
    path: "decimal",
    label: "Decimal mark",
    choices: [
      [".", "Point: 1,234.5"],
      [",", "Comma: 1.234,5"],
    ],
  },
  {
    path: "date_order",
    label: "Date order",
    choices: [
      ["dmy", "Day first: 31/12/2024"],
      ["mdy", "Month first: 12/31/2024"],
    ],
  },
  {
    path: "header",
    label: "First row",
    choices: [
      ["true", "Column names"],
      ["false", "Data"],
    ],
  },
  { path: "skip_rows", label: "Lines above the table" },
  { path: "encoding", label: "Encoding", hint: "Such as `utf-8` or `cp1252`." },
  { path: "sheet", label: "Sheet", hint: "Its name, or its place from 1." },
  {
    path: "missing",
    label: "Marks for missing",
    hint: "Such as `-200, -999`.",
    // A comma before a digit is part of a mark, as in -99,9.
    separator: /[\n;]|,(?!\d)|(?<=\d) +(?=-\d)/,
  },
  { path: "text", label: "Columns to keep as text", hint: "One a line.", separator: "\n" },
];

/**
 * Folded fields for a `form`, which opens them at an error. `read()` gives the query options that
 * are set, and `set(options)` the reverse. Options are about one file: `set({})` for the next.
 */
export function readingOptions(title = "Reading options") {
  const controls = new Map(OPTIONS.map((option) => [option, controlFor(option)]));
  const fields = Array.from(controls, ([option, control]) => field(option, control));
  const summary = h("summary", {}, title);
  const element = h("details", {}, summary, h("div", { class: "fields" }, fields));

  function read() {
    const typed = Array.from(controls, ([{ path, separator }, { value }]) => {
      const items = separator && value.split(separator).map((item) => item.trim());
      return [path, items?.filter(Boolean) ?? value.trim()];
    });
    return Object.fromEntries(typed.filter(([, value]) => value.length));
  }

  function set(options) {
    for (const [{ path }, control] of controls) {
      control.value = [options[path] ?? []].flat().join("\n");
    }
    element.open = Object.keys(options).length > 0;
  }

  return { element, read, set };
}

function controlFor({ choices, separator }) {
  if (choices) return select([["", "Detect"], ...choices], "");
  return separator ? h("textarea", { rows: 2 }) : textInput("", { placeholder: "Detect" });
}

/** A dataset's `options` as { label, value }, in the words of these fields. */
export function optionsInWords(options) {
  const delimiters = { ",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space" };
  return OPTIONS.map(({ path, label, choices = [] }) => {
    const value = [options[path] ?? []].flat().join(" · ");
    const words = path === "delimiter" ? delimiters : Object.fromEntries(choices);
    return { label, value: Object.hasOwn(words, value) ? words[value] : value };
  }).filter(({ value }) => value);
}
