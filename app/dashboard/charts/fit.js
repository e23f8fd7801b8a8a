// For a model with one input: the data, and the model's own predictions along it.

import { send } from "../lib/api.js";
import { hasIntervals, levelsOf, modelRef, precisionColumn } from "../lib/describe.js";
import { DAY_MS, number } from "../lib/format.js";
import { awaited, card } from "../parts/page.js";
import { chart, cloud, legend, seriesColour, tooltip } from "./chart.js";
import { sampleNote } from "./residuals.js";

const CURVE_POINTS = 200;
const MOST_LEVELS = 40;
const INTERVAL = 0.95;

export function canDrawFit(model, diagnostics) {
  const [input, ...others] = model.inputs;
  if (!input || others.length || !Object.hasOwn(diagnostics.inputs, input.name)) return false;
  const levels = levelsOf(input);
  // A curve would pass through values that have no level.
  if (!levels) return input.type !== "text" && !model.absorb && !input.levels;
  return levels.length <= MOST_LEVELS && !model.classes && input.type !== "timestamp";
}

export function fitCard(model, diagnostics, signal) {
  const [input] = model.inputs;
  const hint = `${model.target} against ${input.name}.${sampleNote(model, diagnostics.rows)}`;
  return card({ title: "The fit", hint }, awaited(fitChart(model, diagnostics, signal)));
}

async function fitChart(model, diagnostics, signal) {
  const [input] = model.inputs;
  const levels = levelsOf(input);
  const place = placeOn(input);
  const restore = model.target_transform === "log" ? Math.exp : Number;
  const data = diagnostics.inputs[input.name]
    .map((value, index) => [value, diagnostics.actual[index]])
    .filter((pair) => !pair.includes(null))
    .map(([value, actual]) => [place(value), restore(actual)]);
  const grid = levels ?? evenlySpaced(input, data);
  // A weighted model's band would differ from row to row.
  const interval = hasIntervals(model) && !precisionColumn(model) ? INTERVAL : undefined;
  const request = { model: modelRef(model), columns: { [input.name]: grid }, interval };
  const answer = await send("POST", ["predict"], request, { signal });

  const draw = model.classes ? probabilityCurves : regressionCurve;
  const { marks, y, key } = draw({ model, data, xs: grid.map(place), answer, levels });
  const x = { label: input.name, ...scaleOf(input) };
  const label = `${model.target} against ${input.name}, with the fitted curve`;
  return [chart(label, () => ({ x, y: { label: y, inset: 6 }, marks })), legend(key)];
}

/** From a value as the API has it to its place on the axis. */
function placeOn(input) {
  if (input.type === "boolean") return (value) => String(Boolean(value));
  if (levelsOf(input)) return String;
  if (input.type !== "timestamp") return Number;
  return (value) => new Date(typeof value === "number" ? value * DAY_MS : value);
}

function scaleOf(input) {
  const levels = levelsOf(input)?.map(String);
  if (!levels) return input.type === "timestamp" ? { tickFormat: undefined } : { inset: 6 };
  const ticks = levels.filter((_, index) => index % Math.ceil(levels.length / 6) === 0);
  return { type: "point", domain: levels, ticks, tickFormat: (level) => level.slice(0, 14) };
}

function evenlySpaced(input, data) {
  const [low, high] = d3.extent(data, ([x]) => Number(x));
  const values = d3.quantize(d3.interpolateNumber(low, high), CURVE_POINTS);
  return input.type === "timestamp" ? values.map((time) => new Date(time).toISOString()) : values;
}

function regressionCurve({ model, data, xs, answer: { predictions, lower, upper }, levels }) {
  const colour = seriesColour(1);
  const curve = xs.map((x, at) => ({ x, y: predictions[at], low: lower?.[at], high: upper?.[at] }));
  const [at, ends] = [
    { x: "x", y: "y" },
    { x: "x", y1: "low", y2: "high" },
  ];
  const band = levels
    ? Plot.ruleX(curve, { ...ends, stroke: colour, strokeOpacity: 0.2, strokeWidth: 16 })
    : Plot.areaY(curve, { ...ends, fill: colour, fillOpacity: 0.14 });
  const line = levels
    ? Plot.dot(curve, { ...at, fill: colour, r: 5 })
    : Plot.line(curve, { ...at, stroke: colour, strokeWidth: 2.5 });
  const title = ({ x, y, low, high }) =>
    `At ${typeof x === "number" ? number(x) : (x.toISOString?.() ?? x)}: ${number(y)}` +
    (lower ? `\n${number(low)} to ${number(high)}` : "");
  return {
    y: model.target,
    marks: [lower && band, cloud(data), line, tooltip(curve, { ...at, title })],
    key: [
      { label: "Data", colour: seriesColour(0), kind: "point" },
      { label: "Prediction", colour },
      lower && { label: `${100 * INTERVAL}% prediction band`, colour, kind: "band" },
    ],
  };
}

/** Of two classes, the second's curve says it all, and the data lie at 0 and 1. */
function probabilityCurves({ model, data, xs, answer }) {
  const isBinary = model.classes.length === 2;
  const curves = model.classes.map((name, index) => ({
    label: String(name),
    colour: seriesColour(index),
    values: xs.map((x, at) => [x, answer.probabilities[at][index]]),
  }));
  const shown = isBinary ? curves.slice(1) : curves;
  const line = ({ values, colour }) => Plot.line(values, { stroke: colour, strokeWidth: 2.5 });
  return {
    y: "Probability",
    marks: [
      Plot.ruleY([0, 1], { strokeOpacity: 0.2 }),
      isBinary && cloud(data),
      shown.map(line),
    ].filter(Boolean),
    key: [isBinary && { label: "Data", colour: seriesColour(0), kind: "point" }, ...shown],
  };
}
