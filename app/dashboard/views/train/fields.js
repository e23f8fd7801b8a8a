// Where the run form puts each of the API's options, and when it shows it. An option that is not
// named here is under "More options". field.js says what a field is.

import { penaltyKind } from "../../lib/describe.js";
import { OPTIONS } from "../../lib/options.js";
import { fieldOf, labelled } from "./field.js";

const is =
  (path, ...wanted) =>
  (values) =>
    wanted.includes(values[path]);
const isManual = (values) => values["featurizer.kind"] !== "auto";
const isSplit = is("validation", "folds", "holdout");
const isSplitBy = (way) => (values) => isSplit(values) && values.split === way;
// `task` is no field: it is what the service would make of the target.
const isClasses = (values) => (values["family.kind"] ?? values.task) === "classification";
const isRegression = (values) => !isClasses(values);

// A name stands for the field at that path, and then for those within it that are not named.
const SECTIONS = [
  {
    title: "What to predict",
    names: ["dataset", "target", "family", "positive_class", "threshold"],
  },
  { title: "Features", names: ["featurizer", "inputs", "monotone"] },
  {
    title: "Validation",
    names: ["validation", "split", "validation.time", "validation.horizon", "validation.group"],
  },
  { title: "Model", names: ["model", "promote", "refit", "keep_versions"] },
  { title: "Solver and penalty", names: ["solver", "penalty"], isFolded: true, when: isManual },
  { title: "Groups and errors", names: ["cluster", "standard_errors", "absorb"], isFolded: true },
  { title: "More options", names: ["*"], isFolded: true },
];

// The form's own choices, each of which shows some options and hides others.
const SWITCHES = [
  {
    path: "validation",
    label: "Validation",
    choices: { none: "None", folds: "Folds", holdout: "Holdout", dataset: "Another dataset" },
    derive: (request) => keyOf(request.validation, "folds", "holdout", "dataset"),
    implies: () => ({ validation: {} }),
    hint: "Judges it on rows that it did not see. A search with none takes 5 folds.",
  },
  {
    path: "split",
    label: "Split the rows",
    choices: {
      random: "At random",
      time: "By time: judge on later rows",
      group: "By group: keep each together",
    },
    derive: (request) => keyOf(request.validation, "time", "group"),
    when: isSplit,
  },
  {
    path: "penalty",
    label: "Penalty",
    choices: { none: "None", ridge: "Ridge", lasso: "Lasso", "elastic net": "Elastic net" },
    derive: (request) => penaltyKind(request.penalty),
    implies: (kind) => ({ penalty: kind === "lasso" ? { l1_ratio: 1 } : {} }),
  },
].map(({ choices, ...own }) => {
  const [usual] = Object.keys(choices);
  return { type: "choice", choices: Object.entries(choices), usual, ...own };
});

/** By path: what the form says of an option, beyond what the API does. */
function particulars(columns, datasets) {
  const option = (path) => OPTIONS.RunOptions.find((one) => one.path === path);
  const levels = new Map(columns.map(({ name, distinct }) => [name, distinct]));
  const mayBeTwo = ({ target, filter }) => filter || !(levels.get(target) > 2);
  const ofTwo = { aboutTarget: true, when: (values) => isClasses(values) && mayBeTwo(values) };
  const automaticFirst = d3.sort(labelled(option("featurizer.kind")), ([kind]) => kind !== "auto");
  return {
    dataset: { choices: datasets, hint: null },
    target: { hint: null },
    // It chooses the task too.
    "family.kind": {
      label: "Kind of model",
      hint: null,
      alias: "task",
      choices: [
        ["", "By the target's type"],
        ["classification", "Classes"],
        ...labelled(option("family.kind")),
      ],
      derive: kindOf,
      implies: (kind) => (kind === "classification" ? { task: kind } : { family: { kind } }),
      aboutTarget: true,
    },
    positive_class: ofTwo,
    threshold: ofTwo,
    "featurizer.kind": {
      choices: automaticFirst,
      hint: "All but Auto offer a solver and a penalty.",
    },
    "featurizer.interactions": {
      words: { all: "Powers and products", none: "Powers only", only: "Products only" },
      hint: null,
    },
    inputs: {
      hint: null,
      when: (values) => Boolean(values.target) && values["featurizer.kind"] !== "custom",
    },
    monotone: {
      type: "directions",
      columns: columns.filter(({ type }) => type !== "text"),
      hint: "The prediction never moves against these directions.",
      aboutTarget: true,
    },
    "validation.folds": { initial: 5, required: true, when: is("validation", "folds") },
    "validation.holdout": { initial: 0.2, required: true, when: is("validation", "holdout") },
    "validation.dataset": { required: true, when: is("validation", "dataset") },
    "validation.time": { required: true, when: isSplitBy("time"), types: ["timestamp", "number"] },
    "validation.horizon": {
      when: (values) => values.validation === "folds" && isSplitBy("time")(values),
    },
    "validation.group": { required: true, when: isSplitBy("group") },
    promote: {
      label: "Make it the live version",
      hint: "A name's first version is live anyway.",
      words: { if_better: "If it beats the live one" },
      aboutTarget: true,
    },
    refit: { when: is("validation", "holdout") },
    "solver.initial": { hint: 'Such as `{"intercept": 7}`. Left blank, zeros.' },
    "solver.standardize": { when: (values) => values["solver.learning_rate"] !== undefined },
    "penalty.strength": { initial: "auto", when: (values) => values.penalty !== "none" },
    "penalty.l1_ratio": { initial: 0.5, required: true, when: is("penalty", "elastic net") },
    standard_errors: { words: { hc1: "HC1", hc3: "HC3" } },
    target_transform: { words: { "": "None" }, aboutTarget: true, when: isRegression },
    offset: { aboutTarget: true },
    weights: { types: ["number", "boolean"] },
    weight_kind: { when: (values) => Boolean(values.weights) },
    intervals: { when: isRegression },
    intercept: { when: isManual },
  };
}

/** `datasets` are [id, label] pairs. A section's `when` holds for all of its fields. */
export function sectionsFor({ columns }, datasets) {
  const own = particulars(columns, datasets);
  const options = OPTIONS.RunOptions.filter(({ path }) => path !== "task");
  const fields = options.map((one) => fieldOf(one, own[one.path] ?? {}, { columns, datasets }));
  const named = SECTIONS.flatMap(({ names }) => names);
  const nameOf = ({ path }) => [path, path.split(".")[0], "*"].find((one) => named.includes(one));
  const byName = d3.group([...SWITCHES, ...fields], nameOf);
  return SECTIONS.map(({ names, when: outer, ...section }) => {
    const within = (field) => ({
      ...field,
      when: (values) => [outer, field.when].every((holds) => holds?.(values) ?? true),
    });
    return { ...section, fields: names.flatMap((name) => byName.get(name)).map(within) };
  });
}

/** The form's fields for no dataset in particular, in the form that `inFormWords` takes. */
export function runFields() {
  return sectionsFor({ columns: [] }, []).flatMap(({ fields }) => fields);
}

function kindOf(request) {
  if (keyOf(request, "positive_class")) return "classification";
  return request.family?.kind ?? (request.task === "regression" ? "gaussian" : request.task);
}

function keyOf(object, ...keys) {
  return keys.find((key) => (object?.[key] ?? null) !== null);
}
