// The effect of one input: a curve with its band, or a dot for each level.

import { h } from "../lib/dom.js";
import { number, percent } from "../lib/format.js";
import { factor } from "../lib/scales.js";
import { chart, GUIDE, seriesColour, tooltip } from "./chart.js";
import { axisOf, sizeOf, thinned, withLevels } from "./effect-axes.js";

const FRAME = { height: 224, marginTop: 10, marginRight: 14, marginBottom: 34, marginLeft: 46 };
// A chart has this many rows of levels, and an effect has this many levels in all of its charts.
const [MOST_ROWS, MOST_LEVELS] = [24, 192];
const ROW_PIXELS = 14;
// Numbers that are levels keep their order if they are as few as the days of a month.
const MOST_ORDERED = 31;
// The histogram under a curve has this many bars, and takes this part of the height.
const [BARS, BAR_HEIGHT] = [28, 0.16];

export function effectChart(model, effect) {
  const [[name], [values]] = [effect.inputs, effect.grid];
  const axis = axisOf(model, name, values, effect.axes[0] === "levels" || values.length <= 2);
  const size = sizeOf(model);
  const points = effect.effect.map((value, at) => ({
    at,
    value,
    text: axis.text(at),
    low: effect.lower?.[at],
    high: effect.upper?.[at],
    share: effect.share?.[at],
  }));
  const { effect: value, lower: low, upper: high, share } = effect.missing ?? {};
  const hasGaps = share > 0 && !values.includes(null);
  const gaps = hasGaps ? [{ at: values.length, text: "(missing)", value, low, high, share }] : [];
  const title = (one) =>
    `${name}: ${one.text}\nEffect: ${size.text(one.value)}` +
    (effect.lower ? `\n95%: ${number(one.low, 3)} to ${number(one.high, 3)}` : "") +
    (one.share && (axis.isLevels || gaps.includes(one)) ? `\nRows: ${percent(one.share)}` : "");
  const colour = seriesColour("class" in effect ? model.classes.indexOf(effect.class) : 0);
  const drawing = { axis, points, gaps, size, title, colour };
  const label = `The effect of ${name}`;
  return axis.isLevels ? levels(label, drawing) : chart(label, (width) => curve(drawing, width));
}

function reach(points) {
  return d3.extent([0, ...points.flatMap(({ value, low, high }) => [value, low, high])]);
}

function curve({ axis, points, gaps, size, title, colour }, width) {
  const x = ({ at }) => axis.place(at);
  const marginRight = gaps.length ? 64 : FRAME.marginRight;
  const scale = axis.scale(width - FRAME.marginLeft - marginRight);
  const [low, high] = reach([...points, ...gaps]);
  const floor = low - BAR_HEIGHT * (high - low || 1);
  const bars = histogram(axis, points, scale);
  const top = d3.scaleLinear([0, d3.max(bars, (bar) => bar.share)], [floor, low]);
  const aside = { frameAnchor: "right", dx: 44 };
  const band = { y1: "low", y2: "high" };
  const fill = { fill: "var(--muted)", fillOpacity: 0.3, insetRight: 0.5 };
  return {
    ...FRAME,
    marginRight,
    x: { ...scale, label: scale.type === "log" ? "log scale" : null },
    y: { ...size.scale([low, high]), domain: [floor, high], insetBottom: 0 },
    marks: [
      Plot.rect(bars, { x1: "from", x2: "to", y1: floor, y2: (bar) => top(bar.share), ...fill }),
      Plot.ruleY([0], GUIDE),
      Plot.areaY(points, { x, ...band, fill: colour, fillOpacity: 0.18 }),
      Plot.line(points, { x, y: "value", stroke: colour, strokeWidth: 2.25 }),
      gaps.map((gap) => [
        Plot.dot([gap], { ...aside, y: "value", fill: colour, r: 4, title }),
        // The band is drawn at the curve's last point, and then moved aside.
        Plot.ruleX([gap], { x: scale.domain[1], dx: aside.dx, ...band, ...wideStroke(colour, 7) }),
        Plot.text([`missing\n${percent(gap.share)}`], {
          ...aside,
          frameAnchor: "bottom-right",
          textAnchor: "middle",
          lineAnchor: "top",
          dy: 4,
        }),
      ]),
      tooltip(points, { x, y: "value", title, maxRadius: Infinity }),
    ],
  };
}

function wideStroke(stroke, strokeWidth) {
  return { stroke, strokeWidth, strokeOpacity: 0.3 };
}

/** Spreads each point's share of the rows evenly over its cell, and adds that up in equal bars. */
function histogram(axis, points, { type, domain }) {
  const toBars = (type === "log" ? d3.scaleLog : d3.scaleLinear)(domain, [0, BARS]);
  const cells = points.map(({ at, share = 0 }) => [...axis.edges(at).map(toBars), share]);
  const within = (bar) => (cell) => {
    const [from, to, share] = cell;
    return (share * Math.max(Math.min(to, bar + 1) - Math.max(from, bar), 0)) / (to - from);
  };
  const barOf = (bar) => ({
    from: toBars.invert(bar),
    to: toBars.invert(bar + 1),
    share: d3.sum(cells, within(bar)),
  });
  return d3
    .range(BARS)
    .map(barOf)
    .filter((bar) => bar.share > 0);
}

/** Each level is a row with its name. Many levels go on in further charts with the same scale. */
function levels(label, { axis, points, gaps, size, title, colour }) {
  const all = [...points, ...gaps];
  const commonest = d3.sort(all, (one) => -one.share).slice(0, MOST_LEVELS);
  const keepsOrder = axis.isOrdered && all.length <= MOST_ORDERED;
  const shown = d3.sort(commonest, (one) => (keepsOrder ? one.at : one.value));
  const named = { ...axis, text: (at) => all[at].text };
  const count = Math.ceil(shown.length / MOST_ROWS);
  const rows = Math.ceil(shown.length / count);

  function options(own, width) {
    const side = withLevels(
      named,
      own.map(({ at }) => at),
    );
    const marginLeft = 14 + side.labelWidth;
    const x = size.scale(reach(shown));
    const room = width - marginLeft - FRAME.marginRight;
    x.ticks = x.tickFormat ? thinned(x.ticks, factor, room) : room / 70;
    const y = ({ at }) => side.place(at);
    return {
      ...FRAME,
      height: Math.max(FRAME.height, 44 + ROW_PIXELS * rows),
      marginLeft,
      x,
      y: { ...side.scale(), domain: [-0.5, rows - 0.5], reverse: count > 1, label: null },
      marks: [
        Plot.ruleX([0], GUIDE),
        Plot.ruleY(own, { y, x1: "low", x2: "high", ...wideStroke(colour, 7) }),
        Plot.dot(own, { y, x: "value", fill: colour, r: 4 }),
        tooltip(own, { y, x: "value", title }),
      ],
    };
  }

  if (count <= 1) return chart(label, (width) => options(shown, width));
  const fromTop = keepsOrder ? shown : shown.toReversed();
  const pieces = d3.range(count).map((piece) => fromTop.slice(piece * rows, (piece + 1) * rows));
  const charts = pieces.map((own) => chart(label, (width) => options(own, width)));
  const hint = `These are the ${number(shown.length)} commonest levels.`;
  return [
    h("div", { class: "wide multiples" }, charts),
    shown.length < all.length && h("p", { class: "hint" }, hint),
  ];
}
