// What each input does to the prediction, the most important first.

import { barColumn } from "../../charts/bars.js";
import { effectChart } from "../../charts/effect.js";
import { canDrawFit, fitCard } from "../../charts/fit.js";
import { get } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { fill, h } from "../../lib/dom.js";
import { count, number, pValue } from "../../lib/format.js";
import { href, remember } from "../../lib/routes.js";
import { multiplies, predictorName } from "../../lib/scales.js";
import { form, submitButton } from "../../parts/form.js";
import { card, dotted, empty, linkButton } from "../../parts/page.js";
import { table } from "../../parts/table.js";
import { fetchDiagnostics } from "./diagnostics.js";
import { headlineStats } from "./fit.js";

const PAGE = 12;

export async function effectsTab({ model, query, signal }) {
  const path = ["models", modelRef(model)];
  let limit = Math.max(PAGE, Number.parseInt(query.get("limit")) || 0);
  // One more tells whether there are more.
  const load = (most) => get([...path, "effects"], { query: { limit: most + 1 }, signal });
  const [first, diagnostics] = await Promise.all([
    load(limit).catch(noEffects),
    model.inputs.length === 1 && fetchDiagnostics(model, signal),
  ]);
  if (!first.effects?.length) {
    const why = first.why ?? "It has no inputs, so it predicts the same for every row.";
    const onward = linkButton("See its fit and coefficients", href([...path, "fit"]));
    return [headlineStats(model), h("div", { class: "card" }, empty(why, onward))];
  }
  const fit = diagnostics && canDrawFit(model, diagnostics) && fitCard(model, diagnostics, signal);
  const [ranking, cards] = [h("div"), h("div", { class: "multiples" }, fit)];
  const more = form(showMore, {}, h("div", { class: "row pager" }, submitButton("Show more", "")));

  function show({ baseline, effects }, from) {
    fill(ranking, importanceCard(model, effects.slice(0, limit), baseline));
    cards.append(...effects.slice(from, limit).map((effect) => effectCard(model, effect)));
    more.hidden = effects.length <= limit;
  }

  async function showMore() {
    const from = limit;
    const answer = await load(2 * from);
    limit = 2 * from;
    remember({ limit });
    show(answer, from);
  }

  show(first, 0);
  return [headlineStats(model), h("div", { class: "effects" }, ranking, h("div", {}, cards, more))];
}

function noEffects(error) {
  if (error.code === "no_effects") return { why: error.message };
  throw error;
}

function effectName({ inputs, ...effect }) {
  const name = inputs.length > 4 ? `${inputs.length} inputs together` : inputs.join(", ");
  return "class" in effect ? `${effect.class}: ${name}` : name;
}

function importanceCard(model, effects, baseline) {
  const unseen = h("span", { class: "unseen" }, "Standard deviation");
  const columns = [
    { title: "Input", kind: "wraps", cell: effectName },
    { ...barColumn(effects, (effect) => effect.importance), title: "Importance" },
    { title: unseen, kind: "number", cell: (effect) => number(effect.importance, 3) },
  ];
  const guide = [
    readingGuide(model, baseline),
    effects.some((one) => one.lower && one.grid.length === 1) && "Bands are 95% intervals.",
    effects.some((one) => one.grid.length === 2) &&
      "A surface comes on top of its inputs' own charts, and also spans pairs that no row has.",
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

function effectCard(model, effect) {
  const { importance, p_value: p, inputs } = effect;
  const test = p !== null && `p ${pValue(p).replace(/^\d/, "= $&")}`;
  const hint = dotted([`Importance ${number(importance, 3)}`, test]);
  const tooMany = `These features read ${count(inputs.length, "input")} at once, too many to draw.`;
  return card(
    { title: effectName(effect), hint },
    effect.grid.length ? effectChart(model, effect) : empty(tooMany),
  );
}
