// The effect of several inputs together: a surface over two, or coloured rows for more.

import { levelsOf } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { chart, seriesColour, shortened, tooltip, widest } from "./chart.js";
import { axisOf, sizeOf, withLevels } from "./effect-axes.js";

const FRAME = { marginTop: 22, marginRight: 14, marginBottom: 40 };
// Levels up the side have room for their names. Along the bottom, the names are turned.
const [MOST_UP, MOST_ALONG, LEVEL_PIXELS] = [24, 72, 11];
const [RAISES, LOWERS] = [seriesColour(0), seriesColour(1)];

/** `effect` is the API's sum over these inputs, so it holds each input's own effect too. */
export function jointChart(model, effect, height = 210) {
  const label = `The effect of ${new Intl.ListFormat("en").format(effect.inputs)}`;
  const size = sizeOf(model);
  const { axes, points } = effect.sample ? sampled(model, effect) : gridded(model, effect);
  const title = ({ value, at, share }) =>
    axes.map((axis, index) => `${axis.name}: ${axis.text(at[index])}\n`).join("") +
    `Effect: ${size.text(value)}${share ? `\nRows: ${percent(share)}` : ""}`;
  const [up, along] = arranged(axes, points);
  const shown = points.filter((one) => Number.isFinite(up.middle(one) + along.middle(one)));
  // A few extreme cells would otherwise leave all of the others pale.
  const most = d3.quantile(shown, 0.98, ({ value }) => Math.abs(value)) || 1;
  const fill = ({ value }) => {
    const strength = (100 * Math.min(Math.abs(value) / most, 1)).toFixed();
    return `color-mix(in srgb, ${value < 0 ? LOWERS : RAISES} ${strength}%, var(--line))`;
  };
  const centres = { x: along.middle, y: up.middle };
  const cells = { x1: along.edge(0), x2: along.edge(1), y1: up.edge(0), y2: up.edge(1) };
  const mark = effect.sample
    ? Plot.dot(shown, { ...centres, fill, r: 2.5 })
    : Plot.rect(shown, { ...cells, fill, shapeRendering: "crispEdges" });
  const isTurned = along.isLevels && along.count > 3;

  function options(width) {
    const y = { ...up.scale(), label: shortened(up.name, 28), grid: false };
    const marginLeft = y.tickFormat ? 14 + widest(y.ticks.map(y.tickFormat)) : 46;
    const x = { ...along.scale(width - marginLeft), label: shortened(along.name, 28), grid: false };
    const extra = isTurned ? along.labelWidth - 10 : 0;
    if (isTurned) {
      const step = Math.ceil((LEVEL_PIXELS * along.count) / (width - marginLeft));
      const ticks = x.ticks.filter((place) => place % step === 0);
      Object.assign(x, { ticks, tickRotate: -90, labelOffset: 38 + extra });
    }
    return {
      ...FRAME,
      height: Math.max(height, up.isLevels ? 62 + 14 * up.count : 0) + extra,
      marginBottom: FRAME.marginBottom + extra,
      marginLeft,
      x,
      y,
      color: { type: "identity" },
      marks: [mark, tooltip(shown, { ...centres, title })],
    };
  }

  const ramp = h("span", { class: "ramp" });
  return h(
    "div",
    { class: along.isLevels && along.count > 16 && "wide" },
    chart(label, options),
    h("p", { class: "legend" }, size.short(-most), ramp, size.short(most)),
  );
}

/** The cells that have rows. The second input changes fastest. */
function gridded(model, { inputs, grid, axes: kinds, effect, share }) {
  const isLevels = (index) => kinds[index] === "levels" || grid[index].length <= 2;
  const axes = inputs.map((name, index) => axisOf(model, name, grid[index], isLevels(index)));
  const { count } = axes[1];
  const cell = (value, at) => ({
    value,
    share: share?.[at],
    at: [Math.floor(at / count), at % count],
  });
  return { axes, points: effect.map(cell).filter((one) => one.value !== null && one.share !== 0) };
}

function sampled(model, { inputs, sample }) {
  const distinct = sample.values.map((own) => d3.sort(new Set(own.filter((one) => one !== null))));
  const axes = inputs.map((name, index) => {
    const isLevels = Boolean(levelsOf(model.inputs.find((one) => one.name === name)));
    return axisOf(model, name, distinct[index], isLevels);
  });
  const places = distinct.map((own) => new Map(own.map((value, at) => [value, at])));
  const row = (value, place) => ({
    value,
    at: places.map((own, index) => own.get(sample.values[index][place])),
  });
  const isWhole = ({ value, at }) => value !== null && !at.includes(undefined);
  return { axes, points: sample.effect.map(row).filter(isWhole) };
}

/** The axes to draw up the side and along the bottom, with the position of a point on each. */
function arranged(axes, points) {
  // Of three or more inputs, the two with the most values spread the rows out best.
  const chosen = d3.sort(
    d3.sort(d3.range(axes.length), (at) => axes[at].isLevels - 1 + 1 / axes[at].count).slice(0, 2),
  );
  const [first, second] = chosen.map((index) => (axes[index].isLevels ? axes[index].count : 0));
  // Few levels go up the side, where their names read best, and many go along the bottom.
  const isSwapped = Math.max(first, second) > MOST_UP ? first > second : second > first;
  return (isSwapped ? chosen.toReversed() : chosen).map((index, isAlong) => {
    const own = axes[index];
    const axis = own.isLevels
      ? withLevels(own, commonest(points, index, isAlong ? MOST_ALONG : MOST_UP))
      : own;
    const middle = (one) => axis.place(one.at[index]);
    return { ...axis, middle, edge: (end) => (one) => axis.edges(one.at[index])[end] };
  });
}

function commonest(points, index, most) {
  const shareOf = (own) => d3.sum(own, ({ share = 1 }) => share);
  const shares = d3.rollups(points, shareOf, ({ at }) => at[index]);
  const kept = d3.sort(shares, ([, share]) => -share).slice(0, most);
  return d3.sort(kept.map(([at]) => at));
}
