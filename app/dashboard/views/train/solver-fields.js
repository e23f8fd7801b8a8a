// The run form's fields for the solver and the penalty.

import { penaltyKind } from "../../lib/describe.js";
import { choice, is, numeric } from "./field.js";

const isDescent = is("solver.kind", "gradient_descent");
const isTextbook = (values) => isDescent(values) && values["solver.learning_rate"] !== undefined;
const isIterative = is("solver.kind", "auto", "gradient_descent");

export const SOLVER = [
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

export const PENALTY = [
  choice(
    "penalty",
    "Penalty",
    [
      ["none", "None"],
      ["ridge", "Ridge"],
      ["lasso", "Lasso"],
      ["elastic net", "Elastic net"],
    ],
    {
      derive: (request) => penaltyKind(request.penalty),
      implies: (kind) => ({ penalty: kind === "lasso" ? { l1_ratio: 1 } : {} }),
    },
  ),
  numeric("penalty.strength", "Strength", {
    initial: "auto",
    hint: "A number. `auto`, or a list such as `0.1, 1, 10`, asks for a search.",
    when: is("penalty", "ridge", "lasso", "elastic net"),
  }),
  numeric("penalty.l1_ratio", "L1 ratio", {
    initial: 0.5,
    required: true,
    hint: "0 is ridge, and 1 is lasso.",
    when: is("penalty", "elastic net"),
  }),
];
