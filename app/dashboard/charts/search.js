// What a search tried: validation cost against degree or strength.

import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { badge, card } from "../parts/page.js";
import { browsableTable } from "../parts/table.js";
import { caption, chart, INK, legend, logScale, seriesColour, tooltip } from "./chart.js";

const COLUMNS = [
  ["degree", "Degree"],
  ["strength", "Strength"],
  ["validation_cost", "Validation cost"],
].map(([key, title]) => ({
  key,
  title,
  kind: "number",
  cell: (one) => number(one[key], 6),
  sortBy: (one) => one[key],
}));

export function searchCard(candidates) {
  const scored = candidates.filter((one) => one.validation_cost !== null);
  const ranked = d3.sort(
    candidates,
    (one) => !one.chosen,
    (one) => one.validation_cost ?? Infinity,
  );
  const best = scored.length > 0 && ranked[0];
  const along = new Set(candidates.map((one) => one.strength)).size > 1 ? "strength" : "degree";
  const groups = d3.groups(scored, (one) => along === "strength" && one.degree);
  const lines = groups.map(([degree, tried], index) => ({
    label: `Degree ${degree}`,
    colour: seriesColour(index),
    tried: d3.sort(tried, (one) => one[along]),
  }));
  const failed = candidates.length - scored.length;
  const hint = [
    best &&
      `It chose ${setting(best)}, at a validation cost of ${number(best.validation_cost, 6)}.`,
    failed > 0 && `${count(failed, "candidate")} could not be fitted.`,
  ];
  const columns = COLUMNS.filter(({ key }) => candidates.some((one) => one[key] !== null));
  columns.push({ title: "Result", cell: (one) => one === best && badge("chosen", "good") });
  const all = browsableTable({ label: "Candidates", columns, rows: ranked, nameOf: setting });
  return card(
    { title: "Search", hint: hint.filter(Boolean).join(" ") },
    best && chart(`Validation cost against ${along}`, () => options(lines, along, best)),
    lines.length > 1 && legend(lines),
    h("details", {}, h("summary", {}, count(candidates.length, "candidate")), all),
  );
}

function setting({ degree, strength }) {
  const parts = [degree && `degree ${degree}`, strength !== null && `strength ${number(strength)}`];
  return parts.filter(Boolean).join(", ");
}

function options(lines, along, best) {
  const all = lines.flatMap(({ tried }) => tried);
  const at = { x: along, y: "validation_cost" };
  const y = costScale(all.map((one) => one.validation_cost));
  const shown = all.filter((one) => one.validation_cost <= y.domain[1]);
  const places = d3.sort(new Set(all.map((one) => one[along])));
  const title = (one) => `${setting(one)}\n${number(one.validation_cost, 6)}`;
  const place = places.indexOf(best[along]) / (places.length - 1);
  const textAnchor = place < 0.3 ? "start" : place > 0.7 ? "end" : "middle";
  const words = `chosen: ${setting(best)}\ncost ${number(best.validation_cost, 6)}`;
  return {
    x: { ...(along === "degree" ? degreeScale(places) : strengthScale(places)), inset: 12 },
    y: {
      ...y,
      label: `Validation cost${y.type ? " (log scale)" : ""}`,
      inset: 12,
      insetBottom: 44,
    },
    marks: [
      lines.map(({ tried, colour }) => [
        Plot.line(tried, { ...at, stroke: colour, strokeWidth: 2, clip: true }),
        Plot.dot(tried, { ...at, fill: colour, r: tried.length > 20 ? 2 : 3.5, clip: true }),
      ]),
      Plot.dot([best], { ...at, stroke: INK, r: 8 }),
      caption([best], words, { ...at, textAnchor, dy: 26 }),
      tooltip(shown, { ...at, title }),
    ],
  };
}

/** The worst candidates leave by the top, or they would flatten the ones that came close. */
function costScale(costs) {
  const [low, high] = d3.extent(costs);
  const next = d3.min(costs.filter((cost) => cost > 1.001 * low)) ?? high;
  const top = Math.min(high, Math.max(1.1 * next, low + 4 * (d3.quantile(costs, 0.4) - low)));
  return low > 0 && top > 10 * low ? logScale([low, top]) : { domain: [low, top] };
}

function degreeScale(degrees) {
  return { label: "Degree", ticks: d3.ticks(...d3.extent(degrees), 10).filter(Number.isInteger) };
}

function strengthScale(strengths) {
  const label = "Penalty strength (log scale)";
  if (strengths[0] > 0) return { ...logScale(d3.extent(strengths)), label };
  // Zero has no logarithm, so the scale is straight up to the least strength above it.
  const [, least = 1] = strengths;
  const { ticks } = logScale([least, Math.max(least, strengths.at(-1))]);
  return { type: "symlog", constant: least / 2, ticks: [0, ...ticks], label };
}
