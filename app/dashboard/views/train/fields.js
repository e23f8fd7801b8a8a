// The run form's fields. Each sets the request field at its dotted `path`, and is left out of
// the request while it is blank, at its `usual` value, or hidden by `when`.
//
// `type` says how it is typed (see controls.js). A field with `derive` is the form's own: it only
// decides which others are shown, and `derive(spec)` finds its value in a request.

import { penaltyKind } from "../../lib/describe.js";

const is =
  (path, ...wanted) =>
  (values) =>
    wanted.includes(values[path]);
const isDescent = is("solver.kind", "gradient_descent");
const isTextbook = (values) => isDescent(values) && values["solver.learning_rate"] !== undefined;
const isIterative = is("solver.kind", "auto", "gradient_descent");

function choice(path, label, choices, more = {}) {
  const [usual] = [choices[0]].flat();
  return { path, label, type: "choice", choices, usual, ...more };
}

function numeric(path, label, more = {}) {
  return { path, label, type: "number", ...more };
}

/** `datasets` are [id, label] pairs. */
export function sectionsFor(dataset, datasets) {
  const { columns } = dataset;
  const named = (list) => list.map((column) => [column.name, column.name]);
  const numbers = named(columns.filter((column) => column.type === "number"));
  return [
    { title: "Data", fields: data(named(columns), datasets) },
    { title: "Features", fields: features(dataset) },
    { title: "Solver", fields: SOLVER },
    { title: "Penalty and validation", fields: [...PENALTY, ...validation(datasets)] },
    { title: "Model", fields: MODEL },
    { title: "More options", isFolded: true, fields: more(numbers) },
  ];
}

const data = (names, datasets) => [
  { path: "dataset", label: "Dataset", type: "choice", choices: datasets },
  choice("target", "Target", [["", "Choose a column"], ...names], { hint: "What to predict." }),
];

const features = (dataset) => [
  choice("featurizer.kind", "Featurizer", [
    ["linear", "Linear: each input as it is"],
    ["polynomial", "Polynomial"],
    ["custom", "Custom expressions"],
    ["learned", "Learned by a small network"],
  ]),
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
    hint: "One a line, such as `log(sqft)`, `sqft*category(zip)` or `spline(age, 5)`.",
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
    dataset,
    hint: "Text that looks like an identifier starts unticked.",
    when: is("featurizer.kind", "linear", "polynomial", "learned"),
  },
];

const SOLVER = [
  choice("solver.kind", "Solver", [
    ["auto", "Auto: the fastest exact way"],
    ["closed_form", "Closed form"],
    ["gradient_descent", "Gradient descent"],
  ]),
  numeric("solver.learning_rate", "Learning rate", {
    hint: "Left blank, it picks its own steps.",
    when: isDescent,
  }),
  numeric("solver.batch_size", "Batch size", { hint: "Left blank, all rows.", when: isDescent }),
  numeric("solver.max_iterations", "Most iterations", { usual: 10_000, when: isIterative }),
  numeric("solver.tolerance", "Tolerance", {
    usual: 1e-8,
    hint: "`0` runs every iteration.",
    when: isIterative,
  }),
  {
    path: "solver.initial",
    label: "Starting point",
    type: "json",
    hint: 'Such as `{"intercept": 7}`. Left blank, zeros.',
    when: isDescent,
  },
  {
    path: "solver.standardize",
    label: "Step on standardized features",
    type: "flag",
    usual: true,
    when: isTextbook,
  },
];

const PENALTY = [
  choice(
    "penalty",
    "Penalty",
    [
      ["none", "None"],
      ["ridge", "Ridge"],
      ["lasso", "Lasso"],
      ["elastic net", "Elastic net"],
    ],
    { derive: (spec) => penaltyKind(spec.penalty), implies: { lasso: { l1_ratio: 1 } } },
  ),
  numeric("penalty.strength", "Strength", {
    initial: "auto",
    hint: "A number. A list or `auto` asks for a search.",
    when: is("penalty", "ridge", "lasso", "elastic net"),
  }),
  numeric("penalty.l1_ratio", "L1 ratio", {
    initial: 0.5,
    hint: "0 is ridge, and 1 is lasso.",
    when: is("penalty", "elastic net"),
  }),
];

const validation = (datasets) => [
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
      derive: (spec) => ["folds", "holdout", "dataset"].find((way) => spec.validation?.[way]),
      hint: "A search with none takes 5 folds.",
    },
  ),
  numeric("validation.folds", "Folds", { initial: 5, when: is("validation", "folds") }),
  numeric("validation.holdout", "Share held out", {
    initial: 0.2,
    when: is("validation", "holdout"),
  }),
  {
    path: "validation.dataset",
    label: "Validation dataset",
    type: "choice",
    choices: datasets,
    when: is("validation", "dataset"),
  },
];

const MODEL = [
  { path: "model", label: "Model name", type: "text", hint: "A name in use gets a new version." },
  {
    path: "promote",
    label: "Make it the live version",
    type: "flag",
    usual: false,
    hint: "A name's first version is live anyway.",
  },
];

const more = (numbers) => [
  { path: "filter", label: "Row filter", type: "text", hint: "Such as `beds > 0 and baths > 0`." },
  choice("missing", "Missing values", [
    ["drop", "Drop the row"],
    ["impute", "Impute"],
  ]),
  choice("target_transform", "Target transform", [
    ["", "None"],
    ["log", "Log"],
  ]),
  choice("task", "Task", [
    ["", "By the target's type"],
    ["regression", "Regression"],
    ["classification", "Classification"],
  ]),
  choice("weights", "Weights", [["", "None"], ...numbers]),
  choice("unknown_category", "Predicting an unknown category", [
    ["error", "Refuse it"],
    ["average", "Take the average"],
  ]),
  choice("standard_errors", "Standard errors", [
    ["classical", "Classical"],
    ["hc3", "HC3"],
  ]),
  numeric("seed", "Seed", { usual: 0 }),
  { path: "intercept", label: "Fit an intercept", type: "flag", usual: true },
];
