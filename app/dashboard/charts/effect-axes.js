// The axes of an effect's chart: an input's values, and the size of the effect.

import { cellNumber, number, tick, timestamp } from "../lib/format.js";
import { factor, multiplies } from "../lib/scales.js";
import { logScale, shortened, widest } from "./chart.js";

/** How an effect's size is written and scaled. It is a factor if it multiplies the prediction. */
export function sizeOf(model) {
  if (!multiplies(model))
    return { text: number, short: (size) => tick(+size.toPrecision(3)), scale: plain };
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

/**
 * An input's values, by their index. Each has a `text`. Unless they are levels, each also has a
 * `place` on the `scale`, and a cell between two `edges`.
 */
export function axisOf(model, name, values, isLevels) {
  const { type } = model.inputs.find((one) => one.name === name);
  const text = (at) => valueText(values[at], type);
  const axis = { name, text, count: values.length, isOrdered: type !== "text" };
  if (isLevels || !["number", "timestamp"].includes(type)) return { ...axis, isLevels: true };
  const places = values.map((value) => (type === "number" ? value : Date.parse(value)));
  const between = (at, other) => (places[at] + (places[other] ?? places[at])) / 2;
  return {
    ...axis,
    place: (at) => places[at],
    edges: (at) => [between(at, at - 1), between(at, at + 1)],
    scale: (room) => measuredScale(places, type, room),
  };
}

/** Lays out these levels of an axis, in this order, each with its name. */
export function withLevels(axis, shown) {
  const places = new Map(shown.map((at, place) => [at, place]));
  const tickFormat = (place) => shortened(axis.text(shown[place]));
  const ticks = d3.range(shown.length);
  return {
    ...axis,
    count: shown.length,
    place: (at) => places.get(at),
    edges: (at) => [places.get(at) - 0.5, places.get(at) + 0.5],
    scale: () => ({ domain: [-0.5, shown.length - 0.5], ticks, tickFormat, grid: false }),
    labelWidth: widest(ticks.map(tickFormat)),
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
  // A number such as 98050 is no shorter as 98.05k.
  const isShort = whole.every((value) => tick(value).length <= String(value).length);
  const tickFormat = isShort || low < 1e4 ? tick : String;
  const ticks = room ? thinned(whole, tickFormat, room) : whole;
  return { type: isLogged ? "log" : "linear", domain, ticks, tickFormat };
}

/** As many of the ticks as fit side by side in `room` pixels. */
export function thinned(ticks, format, room) {
  const fitting = room / (widest(ticks.map(format)) + 12);
  return ticks.filter((_, index) => index % Math.ceil(ticks.length / fitting) === 0);
}
