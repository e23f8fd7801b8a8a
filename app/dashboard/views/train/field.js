// A field of the run form sets the request field at its dotted `path`, and is left out of
// the request while it is blank, at its `usual` value, or hidden by `when`.
//
// `type` says how it is typed (see controls.js). A field with `derive` is the form's own:
// `derive(request)` finds its value in a request, and `implies(value)` is what it adds to one.
// A field that is `aboutTarget` starts afresh when the target changes.

import { sentenceCase } from "../../lib/format.js";

/**
 * The field for one of the API's options. `own` is what the form says of it besides: any of a
 * field's properties, `words` for its choices, and the `types` of column that suit it.
 */
export function fieldOf(option, own, { columns, datasets }) {
  const { path, title, help, kinds } = option;
  const kindPath = path.replace(/\..*/, ".kind");
  const suitable = columns.filter(({ type }) => own.types?.includes(type) ?? true);
  const field = {
    path,
    label: title,
    hint: help,
    usual: option.default,
    required: option.required,
  };
  const control = controlFor(option, own, { columns: suitable, datasets });
  const when = (values) =>
    (kinds?.includes(values[kindPath]) ?? true) && (own.when?.(values) ?? true);
  return { ...field, ...control, ...own, when };
}

function controlFor(option, own, { columns, datasets }) {
  const { type, shapes = [], choices = [] } = option;
  const [isList, isNumeric] = [shapes.includes("array"), ["number", "integer"].includes(type)];
  const oneOf = (all, none) => {
    const blank = [
      "",
      own.words?.[""] ?? ((own.required ?? option.required) ? "Choose one" : none),
    ];
    const hasDefault = option.default !== undefined;
    return {
      type: "choice",
      choices: hasDefault ? all : [blank, ...all],
      usual: option.default ?? "",
    };
  };
  if (shapes.includes("object")) return { type: "json" };
  if (isNumeric) return { type: shapes.includes("value") ? "number" : "numbers", allowed: choices };
  if (type === "column" && isList) {
    return { type: shapes.includes("value") ? "oneOrTwoColumns" : "columns", columns };
  }
  if (type === "column")
    return oneOf(
      columns.map(({ name }) => name),
      "None",
    );
  if (type === "dataset") return oneOf(datasets, "None");
  if (type === "boolean" && !choices.length && "default" in option) return { type: "flag" };
  if (type === "boolean" || !type) return oneOf(labelled(option, own.words), "Default");
  return { type: isList ? "lines" : "text" };
}

/** Its choices as [value, label], such as ["poisson", "Poisson: counts and rates"]. */
export function labelled({ type, choices = [], labels }, words = {}) {
  const named = choices.map((value, at) => {
    const label = labels?.[at] && labels[at][0].toLowerCase() + labels[at].slice(1);
    return [value, [sentenceCase(value), label].filter(Boolean).join(": ")];
  });
  const all = type === "boolean" ? [[false, "No"], ...named, [true, "Yes"]] : named;
  return all.map(([value, label]) => [value, words[value] ?? label]);
}
