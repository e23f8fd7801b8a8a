// Between a run's request and the form's values, which are flat and keyed by dotted path.

export function startingValue(field, request) {
  const [outer, inner] = field.path.split(".");
  const given = inner ? request[outer]?.[inner] : request[outer];
  return (field.derive ? field.derive(request) : given) ?? field.initial ?? field.usual;
}

export function isSet(field, values) {
  const value = values[field.path];
  const isUsual = JSON.stringify(value) === JSON.stringify(field.usual);
  return field.when(values) && value !== undefined && !isUsual;
}

/** The shortest request that says the same as the form. */
export function requestOf(fields, values) {
  const request = {};
  for (const field of fields.filter((one) => isSet(one, values))) {
    const value = values[field.path];
    const [outer, inner] = field.path.split(".");
    if (field.derive) {
      Object.assign(request, field.implies?.(value));
    } else if (inner) {
      // A featurizer or a solver that has options needs its kind, even the usual one.
      request[outer] = { kind: values[`${outer}.kind`], ...request[outer], [inner]: value };
    } else {
      request[outer] = value;
    }
  }
  return request;
}

/** What is wrong with what was typed, as a problem's `errors`. The service judges the rest. */
export function slipsIn(fields, values) {
  return fields
    .filter((field) => field.when(values))
    .map((field) => ({ field: field.path, detail: slipIn(field, values) }))
    .filter(({ detail }) => detail);
}

function slipIn({ path, type, required, allowed, choices }, values) {
  const value = values[path];
  if (value === undefined) return required && (type === "choice" ? "Choose one." : "Fill this in.");
  if (choices?.every((one) => [one].flat()[0] !== value)) return "That is not here. Choose again.";
  if (path === "inputs" && !value.length && !values.offset && !values.absorb) {
    return "Tick at least one input.";
  }
  const isUnread =
    type.startsWith("number") && typeof value === "string" && !allowed.includes(value);
  return (
    isUnread && `“${value}” is not a plain number. Write one as 1000 or 0.5, and a list as 1, 2, 3.`
  );
}
