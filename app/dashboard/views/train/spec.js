// Between a run's request and the form's values, which are flat and keyed by dotted path.

export function startingValue(field, spec) {
  const [outer, inner] = field.path.split(".");
  const given = field.derive ? field.derive(spec) : inner ? spec[outer]?.[inner] : spec[outer];
  return given ?? field.initial ?? field.usual;
}

export function isInUse(field, values) {
  return field.when?.(values) ?? true;
}

/** The shortest request that says the same as the form. */
export function specOf(fields, values) {
  const spec = {};
  for (const field of fields.filter((one) => isInUse(one, values))) {
    const value = values[field.path];
    const [outer, inner] = field.path.split(".");
    if (value === undefined || JSON.stringify(value) === JSON.stringify(field.usual)) continue;
    if (field.derive) {
      spec[outer] = { ...field.implies?.[value] };
    } else if (inner) {
      // A featurizer or a solver that has options needs its kind, even the usual one.
      spec[outer] = { kind: values[`${outer}.kind`], ...spec[outer], [inner]: value };
    } else {
      spec[outer] = value;
    }
  }
  return spec;
}
