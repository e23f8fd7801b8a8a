// A control for each type of field, as { element, read }. `read()` is undefined while it is blank.

import { h } from "../../lib/dom.js";
import { checkbox, numberOrText, select, textInput } from "../../parts/form.js";
import { columnPicker } from "./column-picker.js";

export const CONTROLS = {
  choice: ({ choices }, value) => typed(select(choices, value), String),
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
  columns: ({ dataset }, value) => columnPicker(dataset, value),
};

function typed(element, parse) {
  return { element, read: () => (element.value.trim() ? parse(element.value.trim()) : undefined) };
}

function listInput({ usual }, value) {
  return textInput([value ?? []].flat().join(", "), { placeholder: usual?.toString() });
}

function numbers(text) {
  return text
    .split(/[\s,]+/)
    .filter(Boolean)
    .map(numberOrText);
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
