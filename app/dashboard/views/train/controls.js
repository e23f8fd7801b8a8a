// A control for each type of field, as { element, read }. `read()` is undefined while it is blank.

import { h } from "../../lib/dom.js";
import { checkbox, select, textInput } from "../../parts/form.js";
import { columnPicker } from "./column-picker.js";
import { directionPicker } from "./directions.js";

// With no zero in front, which would be the thousands of `1, 000`.
const PLAIN_NUMBER = /^[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i;

export const CONTROLS = {
  choice({ choices, usual }, value) {
    const pairs = choices.map((one) => (Array.isArray(one) ? one : [one, one]));
    // What a link asks for is never swapped for something else unseen.
    if (!pairs.some(([own]) => own === value)) pairs.push([value, `${value} (not found)`]);
    const options = pairs.map(([own, text]) => [String(own), text]);
    const element = select(options, String(value));
    const read = () => (element.value === "" ? undefined : pairs[element.selectedIndex][0]);
    return { element, read, clear: () => (element.value = String(usual)) };
  },
  text: (field, value) => typed(textInput(value), String),
  number: (field, value) => typed(listInput(field, value), oneOrMore),
  numbers: (field, value) => typed(listInput(field, value), numbers),
  json: (field, value) => typed(textInput(jsonText(value)), jsonOrText),
  lines(field, value) {
    const text = [value ?? []].flat().join("\n");
    const element = h("textarea", { rows: 4, spellcheck: "false", class: "wide" }, text);
    return typed(element, (all) =>
      all
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean),
    );
  },
  flag(field, value) {
    const element = checkbox(value);
    return { element, read: () => element.checked };
  },
  columns: columnPicker,
  oneOrTwoColumns({ columns }, value) {
    const choices = [["", "None"], ...columns.map(({ name }) => name)];
    const parts = ["First column", "Second column"].map((label, at) => {
      const part = CONTROLS.choice({ choices, usual: "" }, [value].flat()[at] ?? "");
      part.element.ariaLabel = label;
      return part;
    });
    const [first, second] = parts.map(({ element }) => element);
    const read = () => {
      const names = parts.flatMap((part) => part.read() ?? []);
      return names.length > 1 ? names : names[0];
    };
    return { element: h("div", { class: "row", role: "group" }, first, "and", second), read };
  },
  directions: directionPicker,
};

function typed(element, parse) {
  const read = () => (element.value.trim() ? parse(element.value.trim()) : undefined);
  return { element, read, clear: () => (element.value = "") };
}

function listInput({ usual }, value) {
  return textInput([value ?? []].flat().join(", "), { placeholder: usual?.toString() });
}

/** A list has a comma and a space between its numbers. `1,000`, `0,5` and `1 000` stay text. */
function numbers(text) {
  const items = text.split(/,\s+/);
  return items.every((item) => PLAIN_NUMBER.test(item)) ? items.map(Number) : text;
}

function oneOrMore(text) {
  const all = numbers(text);
  return all.length === 1 ? all[0] : all;
}

function jsonText(value) {
  return value && typeof value === "object" ? JSON.stringify(value) : value;
}

function jsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
