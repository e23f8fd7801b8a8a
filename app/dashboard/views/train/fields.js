// The run form's sections and their fields. field.js says what a field is.

import { choice, column, is, numeric } from "./field.js";
import { PENALTY, SOLVER } from "./solver-fields.js";

const isAutomatic = is("featurizer.kind", "auto");
const isManual = (values) => !isAutomatic(values);
const isSplit = is("validation", "folds", "holdout");
// `task` is no field: it is what the service would make of the target.
const isClasses = ({ family, task }) => (family ?? task) === "classification";
const isRegression = (values) => !isClasses(values);

/** `datasets` are [id, label] pairs. A section's `when` holds for all of its fields. */
export function sectionsFor({ columns }, datasets) {
  const sections = [
    { title: "What to predict", fields: goal(columns, datasets) },
    { title: "Features", fields: features(columns) },
    { title: "Validation", fields: validation(columns, datasets) },
    { title: "Model", fields: MODEL },
    {
      title: "Solver and penalty",
      isFolded: true,
      when: isManual,
      fields: [...SOLVER, ...PENALTY],
    },
    { title: "Groups and errors", isFolded: true, when: isManual, fields: groups(columns) },
    { title: "More options", isFolded: true, fields: more(columns) },
  ];
  const within = (outer) => (field) => ({
    ...field,
    when: (values) => [outer, field.when].every((holds) => holds?.(values) ?? true),
  });
  return sections.map((one) => ({ ...one, fields: one.fields.map(within(one.when)) }));
}

const FAMILIES = [
  ["", "By the target's type"],
  ["classification", "Classes"],
  ["gaussian", "A number: least squares"],
  ["huber", "Huber: despite outliers"],
  ["quantile", "Quantile: such as the median"],
  ["poisson", "Poisson: counts"],
  ["negative_binomial", "Negative binomial: wide counts"],
  ["gamma", "Gamma: amounts above 0"],
  ["tweedie", "Tweedie: amounts with zeros"],
];

function kindOf(request) {
  if (keyOf(request, "positive_class")) return "classification";
  return request.family?.kind ?? (request.task === "regression" ? "gaussian" : request.task);
}

function goal(columns, datasets) {
  const levels = new Map(columns.map(({ name, distinct }) => [name, distinct]));
  const mayBeTwo = ({ target, filter }) => filter || !(levels.get(target) > 2);
  const ofTwo = { aboutTarget: true, when: (values) => isClasses(values) && mayBeTwo(values) };
  return [
    { path: "dataset", label: "Dataset", type: "choice", choices: datasets },
    column("target", "Target", columns, { required: true }),
    choice("family", "Kind of model", FAMILIES, {
      alias: "task",
      derive: kindOf,
      implies: (kind) => (kind === "classification" ? { task: kind } : { family: { kind } }),
      aboutTarget: true,
    }),
    numeric("family.quantile", "Quantile", { usual: 0.5, when: is("family", "quantile") }),
    numeric("family.power", "Power", {
      usual: 1.5,
      hint: "Between 1 and 2.",
      when: is("family", "tweedie"),
    }),
    numeric("family.theta", "Theta", {
      hint: "Left blank, it is estimated.",
      when: is("family", "negative_binomial"),
    }),
    numeric("family.scale", "Scale", {
      hint: "Left blank, it is estimated.",
      when: is("family", "huber"),
    }),
    {
      path: "positive_class",
      label: "Class to look for",
      type: "text",
      hint: "Left blank, the one that sorts second.",
      ...ofTwo,
    },
    numeric("threshold", "Threshold", {
      usual: 0.5,
      hint: "The least probability that picks it.",
      ...ofTwo,
    }),
  ];
}

const features = (columns) => [
  choice(
    "featurizer.kind",
    "Featurizer",
    [
      ["auto", "Automatic: curves and pairs"],
      ["linear", "Linear: each input as it is"],
      ["polynomial", "Polynomial"],
      ["custom", "Custom expressions"],
      ["learned", "Learned by a small network"],
    ],
    { usual: "linear", hint: "All but Automatic offer a solver, a penalty and groups." },
  ),
  numeric("featurizer.pairs", "Most pairs", {
    hint: "Left blank, as many as help.",
    when: isAutomatic,
  }),
  numeric("featurizer.degree", "Degree", {
    usual: 2,
    hint: "A list, such as `1, 2, 3`, asks for a search.",
    when: is("featurizer.kind", "polynomial"),
  }),
  choice(
    "featurizer.interactions",
    "Terms",
    [
      ["all", "Powers and products"],
      ["none", "Powers only"],
      ["only", "Products only"],
    ],
    { when: is("featurizer.kind", "polynomial") },
  ),
  {
    path: "featurizer.features",
    label: "Expressions",
    type: "lines",
    hint: "One a line, such as `log(sqft)`, `sqft*category(zip)` or `smooth(age)`.",
    when: is("featurizer.kind", "custom"),
  },
  {
    path: "featurizer.hidden",
    label: "Hidden layers",
    type: "numbers",
    usual: [32],
    hint: "The width of each, such as `32, 16`.",
    when: is("featurizer.kind", "learned"),
  },
  {
    path: "inputs",
    label: "Inputs",
    type: "columns",
    columns,
    when: (values) => Boolean(values.target) && values["featurizer.kind"] !== "custom",
  },
];

const validation = (columns, datasets) => [
  choice(
    "validation",
    "Validation",
    [
      ["none", "None"],
      ["folds", "Folds"],
      ["holdout", "Holdout"],
      ["dataset", "Another dataset"],
    ],
    {
      derive: (request) => keyOf(request.validation, "folds", "holdout", "dataset"),
      implies: () => ({ validation: {} }),
      hint: "Judges it on rows that it did not see. A search with none takes 5 folds.",
    },
  ),
  numeric("validation.folds", "Folds", {
    initial: 5,
    required: true,
    when: is("validation", "folds"),
  }),
  numeric("validation.holdout", "Share held out", {
    initial: 0.2,
    required: true,
    hint: "`0.2` is a fifth of the rows.",
    when: is("validation", "holdout"),
  }),
  choice("validation.dataset", "Validation dataset", [["", "Choose a dataset"], ...datasets], {
    required: true,
    when: is("validation", "dataset"),
  }),
  choice(
    "split",
    "Split the rows",
    [
      ["random", "At random"],
      ["time", "By time: judge on later rows"],
      ["group", "By group: keep each together"],
    ],
    { derive: (request) => keyOf(request.validation, "time", "group"), when: isSplit },
  ),
  column("validation.time", "Time column", ofType(columns, "timestamp", "number"), {
    required: true,
    when: (values) => isSplit(values) && values.split === "time",
  }),
  column("validation.group", "Group column", columns, {
    required: true,
    when: (values) => isSplit(values) && values.split === "group",
  }),
];

const MODEL = [
  { path: "model", label: "Model name", type: "text", hint: "A name in use gets a new version." },
  choice(
    "promote",
    "Make it the live version",
    [
      [false, "No"],
      ["if_better", "If it beats the live one"],
      [true, "Yes"],
    ],
    { hint: "A name's first version is live anyway.", aboutTarget: true },
  ),
];

const groups = (columns) => [
  column("cluster", "Cluster errors by", columns, { hint: "Its rows of one value may be alike." }),
  choice("standard_errors", "Standard errors", [
    ["classical", "Classical"],
    ["hc3", "HC3: allow for uneven noise"],
  ]),
  {
    path: "absorb",
    label: "Absorbed effects",
    type: "columns",
    columns,
    hint: "Each gets an effect for each of its levels, however many.",
    when: isRegression,
  },
];

const more = (columns) => [
  { path: "filter", label: "Row filter", type: "text", hint: "Such as `beds > 0 and baths > 0`." },
  choice("missing", "Missing values", [
    ["", "By the featurizer"],
    ["drop", "Drop the row"],
    ["impute", "Impute"],
  ]),
  choice("unknown_category", "Predicting an unknown category", [
    ["", "By the featurizer"],
    ["error", "Refuse it"],
    ["average", "Take the average"],
  ]),
  choice(
    "target_transform",
    "Target transform",
    [
      ["", "None"],
      ["log", "Log"],
    ],
    { aboutTarget: true, when: isRegression },
  ),
  {
    path: "offset",
    label: "Offset",
    type: "text",
    hint: "Added with a weight of 1, such as `log(exposure)`.",
    aboutTarget: true,
  },
  column("weights", "Weights", ofType(columns, "number", "boolean")),
  choice(
    "intervals",
    "Prediction intervals",
    [
      ["auto", "Auto"],
      ["classical", "Classical: normal noise"],
      ["calibrated", "Calibrated: on unseen rows"],
    ],
    { when: isRegression },
  ),
  numeric("seed", "Seed", { usual: 0 }),
  { path: "intercept", label: "Fit an intercept", type: "flag", usual: true, when: isManual },
];

function keyOf(object, ...keys) {
  return keys.find((key) => (object?.[key] ?? null) !== null);
}

function ofType(columns, ...types) {
  return columns.filter(({ type }) => types.includes(type));
}
