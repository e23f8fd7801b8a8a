// The cards that show a model's effects. The Effects and Report tabs share them.

import { barColumn } from "../../charts/bars.js";
import { effectChart } from "../../charts/effect.js";
import { jointChart } from "../../charts/joint-effect.js";
import { get } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { h } from "../../lib/dom.js";
import { count, number, pValue } from "../../lib/format.js";
import { multiplies, predictorName } from "../../lib/scales.js";
import { card, dotted, empty } from "../../parts/page.js";
import { table } from "../../parts/table.js";

// An effect of more inputs than this, as a network's is, says little on a chart of two of them.
const MOST_DRAWN_INPUTS = 4;

/** The API's answer, or `{ why }` for a model that has no effects. */
export function fetchEffects(model, query, signal) {
  return get(["models", modelRef(model), "effects"], { query, signal }).catch((error) => {
    if (error.code === "no_effects") return { why: error.message };
    throw error;
  });
}

function effectName({ inputs, ...effect }) {
  const name = inputs.length > 4 ? `${inputs.length} inputs together` : inputs.join(", ");
  return "class" in effect ? `${effect.class}: ${name}` : name;
}

export function importanceCard(model, effects, baseline) {
  const unseen = h("span", { class: "unseen" }, "Standard deviation");
  const columns = [
    { title: "Input", kind: "wraps", cell: effectName },
    { ...barColumn(effects, (effect) => effect.importance), title: "Importance" },
    { title: unseen, kind: "number", cell: (effect) => number(effect.importance, 3) },
  ];
  const curves = effects.filter((one) => one.grid.length === 1);
  const guide = [
    readingGuide(model, baseline),
    curves.some((one) => one.lower) && "Bands are 95% intervals.",
    curves.some((one) => one.axes[0] === "numbers") && "Grey bars show where the rows lie.",
    effects.some((one) => one.grid.length === 2) &&
      "A pair's chart includes its inputs' own effects, and is blank where there are no rows.",
  ];
  const hint = `How far each usually moves ${predictorName(model)}.`;
  return card(
    { title: "Inputs by importance", hint },
    h(
      "div",
      { class: "stack" },
      table("Inputs by importance", columns, effects),
      h("p", { class: "hint" }, guide.filter(Boolean).join(" ")),
    ),
  );
}

function readingGuide(model, baseline) {
  if (typeof baseline !== "number") {
    const each = Object.entries(baseline).map(([name, value]) => `${name} ${number(value)}`);
    return `Each chart shows what an input adds to its class's baseline: ${each.join(", ")}.`;
  }
  const start = model.offset ? "With an offset of 0, the baseline" : "The baseline";
  return multiplies(model)
    ? `${start} is ${number(Math.exp(baseline))}. Each chart shows what an input multiplies it by.`
    : `${start} is ${number(baseline)}. Each chart shows what an input adds to it.`;
}

/** An interaction alone is only what its inputs' own effects leave, so it is drawn with them. */
export async function effectCard(model, effect, signal) {
  const { importance, p_value: p, inputs } = effect;
  const test = p !== null && `p ${pValue(p).replace(/^\d/, "= $&")}`;
  const size = `${inputs.length > 1 ? "Interaction" : "Importance"} ${number(importance, 3)}`;
  const head = { title: effectName(effect), hint: dotted([size, test]) };
  if (inputs.length === 1) return card(head, effectChart(model, effect));
  if (inputs.length > MOST_DRAWN_INPUTS) {
    const why = `These features read ${count(inputs.length, "input")} at once, too many to draw.`;
    return card(head, empty(why));
  }
  const { effects } = await fetchEffects(model, { inputs }, signal);
  const whole = effects.find((one) => one.class === effect.class);
  return card(head, sumChart(model, whole));
}

/** A card for the sum of all the effects that read only some inputs. */
export function sumCard(model, effect) {
  const hint = `Importance ${number(effect.importance, 3)}`;
  return card({ title: effectName(effect), hint }, sumChart(model, effect, 420));
}

function sumChart(model, effect, height) {
  if (effect.inputs.length === 1) return effectChart(model, effect);
  if (effect.grid.length || effect.sample) return jointChart(model, effect, height);
  return empty("Three or more inputs are drawn on the model's dataset, which is gone.");
}
