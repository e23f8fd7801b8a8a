// The options that settle what a file leaves ambiguous, wherever a file is read.

import { h } from "../lib/dom.js";
import { OPTIONS } from "../lib/options.js";
import { field, select, textInput } from "./form.js";

const DELIMITERS = { ",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space" };
// By path: what the form says of an option, beyond what the API does. `words` name its choices.
const PARTICULARS = {
  delimiter: { choices: Object.values(DELIMITERS), hint: null },
  decimal: { words: { ".": "Point: 1,234.5", ",": "Comma: 1.234,5" } },
  date_order: { words: { dmy: "Day first: 31/12/2024", mdy: "Month first: 12/31/2024" } },
  header: { label: "First row", hint: null, words: { true: "Column names", false: "Data" } },
  // A comma before a digit is part of a mark, as in -99,9.
  missing: { hint: "Such as `-200, -999`.", separator: /[\n;]|,(?!\d)|(?<=\d) +(?=-\d)/ },
};
const FIELDS = OPTIONS.ReadOptions.map(({ path, title, help, type, shapes, choices }) => {
  const separator = shapes?.includes("array") ? "\n" : null;
  return {
    path,
    label: title,
    hint: separator ? "One a line." : !choices && help,
    choices: type === "boolean" ? ["true", "false"] : choices,
    separator,
    ...PARTICULARS[path],
  };
});

/** These fields, in the form that `inFormWords` takes. */
export const READING_FIELDS = FIELDS.map(({ path, label, words = {} }) => {
  return { path, label, choices: Object.entries(words) };
});

/**
 * Folded fields for a `form`, which opens them at an error. `read()` gives the query options that
 * are set, and `set(options)` the reverse. Options are about one file: `set({})` for the next.
 * With `paths`, only those options have fields.
 */
export function readingOptions(title = "Reading options", paths = null) {
  const wanted = FIELDS.filter(({ path }) => paths?.includes(path) ?? true);
  const controls = new Map(wanted.map((option) => [option, controlFor(option)]));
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

function controlFor({ choices, words, separator }) {
  const pairs = choices?.map((value) => [value, words?.[value] ?? value]);
  if (pairs) return select([["", "Detect"], ...pairs], "");
  return separator ? h("textarea", { rows: 2 }) : textInput("", { placeholder: "Detect" });
}

/** A dataset's `options` as { label, value }, in the words of these fields. */
export function optionsInWords(options) {
  return FIELDS.map(({ path, label, words = path === "delimiter" ? DELIMITERS : {} }) => {
    const value = [options[path] ?? []].flat().join(" · ");
    return { label, value: Object.hasOwn(words, value) ? words[value] : value };
  }).filter(({ value }) => value);
}
