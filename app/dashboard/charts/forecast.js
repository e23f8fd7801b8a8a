// A series' history, its forecast and the forecast's band.

import { fill, h } from "../lib/dom.js";
import { DAY_MS, number, percent, timestamp } from "../lib/format.js";
import { field, select } from "../parts/form.js";
import { card } from "../parts/page.js";
import { chart, GUIDE, legend, seriesColour, tooltip } from "./chart.js";

export function forecastCard(model, forecast) {
  const { time, series, interval } = forecast;
  const keys = Object.keys(series[0].key);
  const drawn = h("div");
  const show = (index) => fill(drawn, forecastChart(model, forecast, series[index]));
  show(0);
  const names = series.map(({ key }, index) => [String(index), Object.values(key).join(", ")]);
  const onchange = (event) => show(Number(event.target.value));
  const others = model.inputs.length > 1 + keys.length;
  const hint =
    `${model.target} after the last ${time} in training.` +
    (others ? " The other inputs are as in the latest rows." : "");
  return card(
    { title: "Forecast", hint },
    series.length > 1 && field({ label: keys.join(", ") }, select(names, "0", { onchange })),
    drawn,
    legend([
      { label: "History", colour: seriesColour(0) },
      { label: "Forecast", colour: seriesColour(1) },
      { label: `${percent(interval)} prediction band`, colour: seriesColour(1), kind: "band" },
    ]),
  );
}

function forecastChart(model, { time, times }, series) {
  const isDate = model.inputs.find(({ name }) => name === time).type === "timestamp";
  const place = (value) => (isDate ? new Date(Math.round(value * DAY_MS)) : value);
  const history = series.times.map((x, at) => ({ x: place(x), y: series.actual[at] }));
  const later = times.map((x, at) => ({
    x: place(x),
    y: series.predictions[at],
    low: series.lower[at],
    high: series.upper[at],
  }));
  const title = ({ x, y, low, high }) =>
    `${isDate ? timestamp(x.toISOString()) : x}: ${number(y)}` +
    (low === undefined ? "" : `\n${number(low)} to ${number(high)}`);
  const [at, colour] = [{ x: "x", y: "y" }, seriesColour(1)];
  return chart(`The history and the forecast of ${model.target}`, () => ({
    x: { label: time, tickFormat: isDate ? undefined : String },
    y: { label: model.target, inset: 6 },
    marks: [
      Plot.areaY(later, { x: "x", y1: "low", y2: "high", fill: colour, fillOpacity: 0.18 }),
      Plot.ruleX([history.at(-1).x], GUIDE),
      Plot.line(history, { ...at, stroke: seriesColour(0), strokeWidth: 1.5 }),
      Plot.line(later, { ...at, stroke: colour, strokeWidth: 2 }),
      tooltip([...history, ...later], { ...at, title }),
    ],
  }));
}
