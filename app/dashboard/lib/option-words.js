// The service's messages name options as a request has them. This module rewrites those mentions
// with the labels of the dashboard's forms.
//
// A field is { path, alias, label, choices }, and each of its choices is [value, label].

// Matches "validation": {"holdout": 0.2}, and {"strength": 0.01}.
const NESTED = /(?:"(\w+)": )?\{"(\w+)": ([^,{}]+)\}/g;
// Matches a bare `validation.folds`, a run's "missing": "impute", and an upload's `date_order=dmy`.
const MENTION = /`([\w.]+)`|"([\w.]+)": (?:"([^"]+)"|([\w.]*\w))|`(\w+)=([^`]*)`/g;
// These words stand for a value that the user is to supply, as in `text=COLUMN`.
const PLACEHOLDERS = ["", "COLUMN", "MARK", "VALUE"];

let usual = { run: [], reading: [] };

/** Sets the fields of the run form and of the reading options, which any message may mention. */
export function setUsualFields(fields) {
  usual = fields;
}

/** `nearby` are the fields of the form that shows the message, and their labels come first. */
export function inFormWords(detail, nearby = []) {
  const flatten = (_, outer, inner, value) => `"${outer ? `${outer}.` : ""}${inner}": ${value}`;
  return detail.replace(NESTED, flatten).replace(MENTION, (mention, ...groups) => {
    const [bare, ofRun, quoted, unquoted, ofUpload, given] = groups;
    // Both kinds of request have an option called `missing`, so the notation decides.
    const fields = ofUpload
      ? usual.reading
      : [...nearby, ...(bare ? usual.reading : []), ...usual.run];
    const field = fields.find((one) => isCalled(one, bare ?? ofRun ?? ofUpload));
    const value = quoted ?? unquoted ?? (PLACEHOLDERS.includes(given) ? undefined : given);
    if (field) return `“${field.label}${value ? `: ${choiceText(field, value) ?? value}` : ""}”`;
    // A bare name may be one field's choice, such as `closed_form`.
    const choices = new Set(bare ? fields.flatMap((one) => choiceText(one, bare) ?? []) : []);
    return choices.size === 1 ? `“${[...choices][0]}”` : mention;
  });
}

/** `featurizer.kind` is the featurizer, and `featurizer.hidden.1` is one of the layers. */
function isCalled({ path, alias }, name) {
  const plain = (dotted) => `.${dotted.replace(/\.(kind|\d+)$/, "")}`;
  return alias === name || plain(path).endsWith(plain(name));
}

function choiceText({ choices = [] }, value) {
  // The form has one choice for the task and the family, and a plain regression is Gaussian.
  const wanted = value === "regression" ? "gaussian" : value;
  return choices.find(([own]) => String(own) === wanted)?.[1].split(":")[0];
}
