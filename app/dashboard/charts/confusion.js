// A confusion matrix, as a real table whose cells are shaded by their share of the row.

import { h } from "../lib/dom.js";
import { number, percent } from "../lib/format.js";
import { card } from "../parts/page.js";
import { table } from "../parts/table.js";

export function confusionCard(title, classes, { confusion }) {
  const hint = "Each row is an actual class, and each column a predicted one.";
  return card({ title, hint }, confusionTable(title, classes, confusion));
}

export function confusionTable(label, classes, confusion) {
  const rows = confusion.map((counts, actual) => ({ actual, counts, total: d3.sum(counts) }));

  function cell({ actual, counts, total }, predicted) {
    const share = counts[predicted] / (total || 1);
    const tone = actual === predicted ? "--series-1" : "--bad";
    const strength = share && 8 + 40 * share;
    const background = `color-mix(in srgb, var(${tone}) ${strength}%, transparent)`;
    return h("span", { style: { background }, title: percent(share) }, number(counts[predicted]));
  }

  const recall = ({ actual, counts, total }) => percent(total ? counts[actual] / total : null);
  const columns = [
    { title: "Actual", kind: "name", cell: ({ actual }) => String(classes[actual]) },
    ...classes.map((name, predicted) => ({
      title: String(name),
      kind: "shaded",
      cell: (row) => cell(row, predicted),
    })),
    { title: "Right", kind: "number optional", cell: recall },
  ];
  return table(label, columns, rows);
}
