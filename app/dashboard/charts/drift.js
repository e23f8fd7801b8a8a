// How an input moved: the share of each of its bins in training, and now.

import { h } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { chart, legend, seriesColour, shortened, tooltip, widest } from "./chart.js";

const MOST_BINS = 24;
const SERIES = [
  { key: "training", label: "Training", colour: "var(--line-strong)", kind: "band", from: -0.36 },
  { key: "now", label: "These rows", colour: seriesColour(0), kind: "band", from: 0 },
];

export function driftChart({ input, bins }) {
  const moved = new Set(
    d3.sort(bins, (one) => -Math.abs(one.now - one.training)).slice(0, MOST_BINS),
  );
  const shown = bins.filter((one) => moved.has(one)).map((one, at) => ({ ...one, at }));
  const names = shown.map(({ bin }) => shortened(bin, 26));
  const title = ({ bin, training, now }) =>
    `${bin}\nTraining: ${percent(training)}\nThese rows: ${percent(now)}`;
  const bars = ({ key, colour, from }) =>
    Plot.rect(shown, {
      x1: 0,
      x2: key,
      y1: ({ at }) => at + from,
      y2: ({ at }) => at + from + 0.36,
      fill: colour,
    });
  const options = () => ({
    height: Math.max(260, 52 + 22 * shown.length),
    marginTop: 10,
    marginLeft: 14 + widest(names),
    x: { tickFormat: percent, label: "Share of the rows", ticks: 4 },
    y: {
      domain: [shown.length - 0.5, -0.5],
      ticks: d3.range(shown.length),
      tickFormat: (at) => names[at],
      grid: false,
      label: null,
    },
    marks: [SERIES.map(bars), tooltip(shown, { x: "now", y: "at", title })],
  });
  return h("div", {}, chart(`How ${input} moved`, options), legend(SERIES));
}
