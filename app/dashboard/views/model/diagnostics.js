// Whether a model's assumptions hold.

import { probabilityCard, quantileCard, residualCard, sampleRows } from "../../charts/residuals.js";
import { get, nullIfGone } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { NONE, number, pValue } from "../../lib/format.js";
import { badge, card, columns, empty } from "../../parts/page.js";
import { table } from "../../parts/table.js";

export const NO_DIAGNOSTICS =
  "This model was imported without its diagnostics. Export it with them to bring them along.";
const TEST_NAMES = new Map([
  ["jarque_bera", "Jarque–Bera"],
  ["breusch_pagan", "Breusch–Pagan"],
  ["rank_spread", "Spread of ranks"],
  ["overdispersion", "Overdispersion"],
]);
const SIGNIFICANCE = 0.05;
const TEST_COLUMNS = [
  { title: "Assumption", kind: "name", cell: (test) => test.assumption },
  { title: "Verdict", cell: verdict },
  { title: "Test", kind: "optional", cell: ({ name }) => TEST_NAMES.get(name) ?? name },
  { title: "Statistic", kind: "number optional", cell: (test) => number(test.statistic) },
  { title: "p-value", kind: "number", cell: (test) => pValue(test.p_value) },
];

/** Null for a model that was imported without them. */
export function fetchDiagnostics(model, signal) {
  return get(["models", modelRef(model), "diagnostics"], { signal }).catch(nullIfGone);
}

export async function diagnosticsTab({ model, signal }) {
  const diagnostics = await fetchDiagnostics(model, signal);
  if (!diagnostics) return empty(NO_DIAGNOSTICS);
  return [plots(model, diagnostics), diagnostics.tests.length > 0 && testsCard(diagnostics.tests)];
}

function plots(model, diagnostics) {
  const rows = sampleRows(diagnostics);
  if (model.classes) return probabilityCard(model, rows);
  return columns(residualCard(model, rows), quantileCard(model, rows));
}

function testsCard(tests) {
  const title = "Tests of the noise";
  const hint = "With many rows, even a harmless departure shows. Judge its size by the plots.";
  return card({ title, hint }, table(title, TEST_COLUMNS, tests));
}

function verdict({ p_value: p }) {
  if (p === null) return NONE;
  return p < SIGNIFICANCE ? badge("in doubt", "warn") : badge("plausible", "good");
}
