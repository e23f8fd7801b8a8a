// What all charts share. Colours are CSS variables, so a change of theme needs no redraw.

import { h } from "../lib/dom.js";
import { tick } from "../lib/format.js";

export const MOST_SERIES = 8;
const LETTER_PIXELS = 7;
export const INK = "var(--text)";
export const GUIDE = { stroke: INK, strokeOpacity: 0.6, strokeDasharray: "4 4" };

export function seriesColour(index) {
  return `var(--series-${(index % MOST_SERIES) + 1})`;
}

/**
 * An element that draws Plot's `options(width)` at its own width, and again on `redraw()`.
 * `label` says what it shows, to those who cannot see it.
 */
export function chart(label, options) {
  const element = h("div", { class: "chart", role: "img", "aria-label": label });
  let drawnWidth = 0;

  element.redraw = () => {
    const width = (drawnWidth = element.clientWidth);
    const own = width > 0 && options(width);
    if (!own) return;
    const axis = { grid: true, tickFormat: tick, labelArrow: "none", tickSize: 0 };
    const svg = Plot.plot({
      width,
      height: width < 440 ? 260 : 330,
      marginTop: 28,
      marginRight: 20,
      marginBottom: 42,
      marginLeft: 54,
      ...own,
      x: { ...axis, ticks: width / 95, labelAnchor: "center", labelOffset: 38, ...own.x },
      y: { ...axis, ticks: 6, labelAnchor: "top", ...own.y },
    });
    // The Content-Security-Policy forbids Plot's own style element; data.css stands in for it.
    svg.querySelector("style").remove();
    element.replaceChildren(svg);
  };

  let isNear = false;
  const fit = () => isNear && element.clientWidth !== drawnWidth && element.redraw();
  // A frame later, as drawing changes the height that is being observed.
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(element);
  // A page may have thousands of charts, so each waits until it is within a few screens.
  const onApproach = (entries) => {
    isNear = entries.at(-1).isIntersecting;
    fit();
  };
  new IntersectionObserver(onApproach, { rootMargin: "4000px" }).observe(element);
  return element;
}

/** Draws the charts within an element that have not been drawn yet. */
export function drawAll(root) {
  for (const one of root.querySelectorAll(".chart:empty")) one.redraw();
}

/** The pixels that the longest of these labels takes. */
export function widest(labels) {
  return LETTER_PIXELS * (d3.max(labels, (label) => label.length) ?? 0);
}

/** A long name is cut in the middle, as names that start alike often differ at the end. */
export function shortened(name, letters = 14) {
  const half = letters / 2;
  return name.length > letters ? `${name.slice(0, half)}…${name.slice(1 - half)}` : name;
}

/** A box with `title(datum)` at the datum that is nearest to the pointer. */
export function tooltip(data, channels) {
  return Plot.tip(data, Plot.pointer({ ...channels, stroke: "var(--line-strong)", lineWidth: 30 }));
}

/** A word above each datum, legible over lines. */
export function caption(data, word, channels) {
  const halo = { fill: INK, stroke: "var(--card)", strokeWidth: 4 };
  return Plot.text(data, { text: () => word, dy: -16, ...halo, ...channels });
}

/** Fainter and smaller as they get more, so that a dense cloud still shows its shape. */
export function cloud(data, channels) {
  const [r, fillOpacity] = data.length > 500 ? [2, 0.35] : [3, 0.65];
  return Plot.dot(data, { fill: seriesColour(0), r, fillOpacity, ...channels });
}

/** A logarithmic scale with about six round ticks, over a part of a decade or over hundreds. */
export function logScale(domain) {
  const [low, high] = domain.map(Math.log10);
  const powers = d3.ticks(low, high, 6).filter(Number.isInteger);
  const steps = d3.cross(d3.range(Math.floor(low), high), [1, 2, 5], (p, m) => Number(`${m}e${p}`));
  let ticks = powers.map((power) => Number(`1e${power}`));
  if (high - low < 2.5) ticks = steps.filter((step) => step >= domain[0] && step <= domain[1]);
  if (high - low < 1) ticks = d3.ticks(...domain, 5);
  return { type: "log", domain, ticks };
}

export function swatch(colour, kind = "") {
  return h("span", { class: `swatch ${kind}`, style: { color: colour } });
}

/** Each entry is { label, colour, kind }; `kind` is "dashed", "band" or "point", or a line. */
export function legend(entries) {
  const item = ({ label, colour, kind }) => h("li", {}, swatch(colour, kind), label);
  return h("ul", { class: "legend" }, entries.filter(Boolean).map(item));
}
