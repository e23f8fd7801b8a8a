// One effect: a curve with its band, a dot for each level, or the surface of a pair.

import { levelsOf } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { cellNumber, number, tick, timestamp } from "../lib/format.js";
import { factor, multiplies } from "../lib/scales.js";
import { chart, GUIDE, logScale, seriesColour, tooltip } from "./chart.js";

const FRAME = { height: 224, marginTop: 10, marginRight: 14, marginBottom: 34, marginLeft: 46 };
const SURFACE_FRAME = { ...FRAME, height: 200, marginTop: 22, marginBottom: 40 };
// So many levels fit as rows, each with its name.
const MOST_ROWS = 12;
// Numbers that are levels keep their order if they are as few as the days of a month.
const MOST_ORDERED = 31;
const LABEL_LETTERS = 14;
const LETTER_PIXELS = 7;
const [RAISES, LOWERS] = [seriesColour(0), seriesColour(1)];

export function effectChart(model, effect) {
  const axes = effect.inputs.map((name, index) => axisOf(model, name, effect.grid[index]));
  const size = sizeOf(model);
  const points = effect.effect.map((value, at) => ({
    value,
    low: effect.lower?.[at],
    high: effect.upper?.[at],
    // The second input changes fastest.
    places: axes.length === 1 ? [at] : [Math.floor(at / axes[1].count), at % axes[1].count],
  }));
  const title = ({ value, low, high, places }) =>
    axes.map((axis, index) => `${axis.name}: ${axis.text(places[index])}\n`).join("") +
    `Effect: ${size.text(value)}` +
    (effect.lower ? `\n95%: ${number(low, 3)} to ${number(high, 3)}` : "");
  // A gap has no place along a measure.
  const isPlaced = (at, index) => axes[index].isLevels || effect.grid[index][at] !== null;
  const defined = points.filter(({ value, places }) => value !== null && places.every(isPlaced));
  const colour = seriesColour("class" in effect ? model.classes.indexOf(effect.class) : 0);
  const drawing = { axes, points: defined, size, title, colour };
  const label = `The effect of ${effect.inputs.join(" and ")}`;
  if (axes.length === 2) return surface(label, drawing);
  return chart(label, (width) => (axes[0].isLevels ? levels : curve)(drawing, width));
}

/** How an effect's size is read: as a factor where it multiplies the prediction. */
function sizeOf(model) {
  if (!multiplies(model)) return { text: number, short: (size) => number(size, 3), scale: plain };
  return {
    text: (size) => `${number(size)} (${factor(size)})`,
    short: factor,
    scale(domain) {
      // Past this, exp overflows.
      const { ticks } = logScale(domain.map((end) => Math.exp(Math.max(-700, Math.min(end, 700)))));
      return { ...plain(domain), ticks: ticks.map(Math.log), tickFormat: factor };
    },
  };
}

function plain(domain) {
  return { domain, ticks: 5, label: null, inset: 6 };
}

function reach(points) {
  return d3.extent([0, ...points.flatMap(({ value, low, high }) => [value, low, high])]);
}

/** An input's values. Each has a `place` on the `scale`, and a cell between two `edges`. */
function axisOf(model, name, values) {
  const input = model.inputs.find((one) => one.name === name);
  const { type } = input;
  const isAbsorbed = model.absorb?.some((column) => column.name === name);
  const isMeasured = ["number", "timestamp"].includes(type) && !levelsOf(input) && !isAbsorbed;
  const isLevels = !isMeasured || values.length <= 2;
  const text = (at) => valueText(values[at], type);
  const axis = { name, text, isLevels, count: values.length, isOrdered: type !== "text" };
  if (isLevels) {
    const scale = (room) =>
      levelScale(
        values.map((_, at) => text(at)),
        room,
      );
    return { ...axis, place: (at) => at, edges: (at) => [at - 0.5, at + 0.5], scale };
  }
  const places = values
    .filter((value) => value !== null)
    .map((value) => (type === "number" ? value : Date.parse(value)));
  const between = (at, other) => (places[at] + (places[other] ?? places[at])) / 2;
  return {
    ...axis,
    place: (at) => places[at],
    edges: (at) => [between(at, at - 1), between(at, at + 1)],
    scale: (room) => measuredScale(places, type, room),
  };
}

function valueText(value, type) {
  if (value === null) return "(missing)";
  if (type === "timestamp") return timestamp(value);
  return type === "number" && !Number.isInteger(value) ? cellNumber(value) : String(value);
}

function measuredScale(places, type, room) {
  const domain = d3.extent(places);
  if (type === "timestamp") return { type: "utc", domain, ticks: 3, tickFormat: undefined };
  // Half of a grid lies where the rows do, which a long tail would squeeze into a corner.
  const [low, high] = domain;
  const isLogged = low > 0 && d3.quantile(places, 0.25) - low < (high - low) / 25;
  const all = isLogged ? logScale(domain).ticks : d3.ticks(low, high, 5);
  const whole = places.every(Number.isInteger) ? all.filter(Number.isInteger) : all;
  // Codes such as 98050 are no shorter as 98.05k.
  const isShort = whole.every((value) => tick(value).length <= String(value).length);
  const tickFormat = isShort || low < 1e4 ? tick : String;
  const ticks = thinned(whole, tickFormat, room);
  return { type: isLogged ? "log" : "linear", domain, ticks, tickFormat };
}

function levelScale(names, room) {
  const tickFormat = (at) => shortened(names[at]);
  const ticks = thinned(d3.range(names.length), tickFormat, room);
  return { domain: [-0.5, names.length - 0.5], ticks, tickFormat, grid: false };
}

/** `room` is the pixels that labels have side by side; with none, they are one above another. */
function thinned(ticks, format, room) {
  const fitting = room ? room / (widest(ticks.map(format)) + 12) : MOST_ROWS;
  return ticks.filter((_, index) => index % Math.ceil(ticks.length / fitting) === 0);
}

function widest(labels) {
  return LETTER_PIXELS * (d3.max(labels, (label) => label.length) ?? 0);
}

/** Cut in the middle, as names that start alike often differ at the end. */
function shortened(name, letters = LABEL_LETTERS) {
  const half = letters / 2;
  return name.length > letters ? `${name.slice(0, half)}…${name.slice(1 - half)}` : name;
}

function curve({ axes: [axis], points, size, title, colour }, width) {
  const x = ({ places: [at] }) => axis.place(at);
  const scale = axis.scale(width - 60);
  return {
    ...FRAME,
    x: { ...scale, label: scale.type === "log" ? "log scale" : null },
    y: size.scale(reach(points)),
    marks: [
      Plot.ruleY([0], GUIDE),
      Plot.areaY(points, { x, y1: "low", y2: "high", fill: colour, fillOpacity: 0.18 }),
      Plot.line(points, { x, y: "value", stroke: colour, strokeWidth: 2.25 }),
      tooltip(points, { x, y: "value", title, maxRadius: Infinity }),
    ],
  };
}

/** A few levels are rows. Many are columns, of which only some are named. */
function levels({ axes: [axis], points, size, title, colour }, width) {
  const isRows = points.length <= MOST_ROWS;
  const keepsOrder = axis.isOrdered && points.length <= MOST_ORDERED;
  const shown = keepsOrder ? points : d3.sort(points, (one) => one.value);
  const names = shown.map(({ places: [at] }) => axis.text(at));
  const marginLeft = isRows ? 14 + widest(names.map((name) => shortened(name))) : FRAME.marginLeft;
  const [along, across] = isRows ? ["y", "x"] : ["x", "y"];
  const [zero, span] = isRows ? [Plot.ruleX, Plot.ruleY] : [Plot.ruleY, Plot.ruleX];
  const at = { [along]: (_, index) => index, [across]: "value" };
  const ends = { [along]: at[along], [`${across}1`]: "low", [`${across}2`]: "high" };
  const label = isRows || keepsOrder ? null : `${number(points.length)} levels, by effect`;
  const sizes = size.scale(reach(points));
  if (isRows && sizes.tickFormat) sizes.ticks = thinned(sizes.ticks, factor, width - marginLeft);
  return {
    ...FRAME,
    marginLeft,
    [along]: { ...levelScale(names, !isRows && width - 60), label },
    [across]: sizes,
    marks: [
      zero([0], GUIDE),
      span(shown, { ...ends, stroke: colour, strokeOpacity: 0.3, strokeWidth: isRows ? 7 : 2 }),
      Plot.dot(shown, { ...at, fill: colour, r: isRows ? 4 : 2.25 }),
      tooltip(shown, { ...at, title }),
    ],
  };
}

function surface(label, { axes, points, size, title }) {
  // The first input runs up the side, unless only the second has names, which need the room.
  const [up, along] = axes[1].isLevels && !axes[0].isLevels ? [1, 0] : [0, 1];
  const edge = (index, end) => (one) => axes[index].edges(one.places[index])[end];
  const middle = (index) => (one) => axes[index].place(one.places[index]);
  const name = (index) => shortened(axes[index].name, 2 * LABEL_LETTERS);
  const most = d3.max(points, ({ value }) => Math.abs(value)) || 1;
  const cells = Plot.rect(points, {
    x1: edge(along, 0),
    x2: edge(along, 1),
    y1: edge(up, 0),
    y2: edge(up, 1),
    fill: ({ value }) => (value < 0 ? LOWERS : RAISES),
    fillOpacity: ({ value }) => Math.abs(value) / most,
    shapeRendering: "crispEdges",
  });
  const y = { ...axes[up].scale(), label: name(up), grid: false };
  const marginLeft = y.tickFormat ? 14 + widest(y.ticks.map(y.tickFormat)) : FRAME.marginLeft;
  const options = (width) => ({
    ...SURFACE_FRAME,
    marginLeft,
    x: { ...axes[along].scale(width - marginLeft), label: name(along), grid: false },
    y,
    opacity: { domain: [0, 1] },
    marks: [cells, tooltip(points, { x: middle(along), y: middle(up), title })],
  });
  const ramp = h("span", { class: "ramp" });
  return [
    chart(label, options),
    h("p", { class: "legend" }, size.short(-most), ramp, size.short(most)),
  ];
}
