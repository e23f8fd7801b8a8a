// A field of the run form sets the request field at its dotted `path`, and is left out of
// the request while it is blank, at its `usual` value, or hidden by `when`.
//
// `type` says how it is typed (see controls.js). A field with `derive` is the form's own:
// `derive(request)` finds its value in a request, and `implies(value)` is what it adds to one.
// A field that is `aboutTarget` starts afresh when the target changes.

export const is =
  (path, ...wanted) =>
  (values) =>
    wanted.includes(values[path]);

export function choice(path, label, choices, more = {}) {
  const [usual] = [choices[0]].flat();
  return { path, label, type: "choice", choices, usual, ...more };
}

export function numeric(path, label, more = {}) {
  return { path, label, type: "number", ...more };
}

export function column(path, label, columns, more = {}) {
  const blank = ["", more.required ? "Choose a column" : "None"];
  return choice(path, label, [blank, ...columns.map(({ name }) => name)], more);
}
