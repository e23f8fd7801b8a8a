// What each input does to the prediction, the most important first.

import { canDrawFit, fitCard } from "../../charts/fit.js";
import { modelRef } from "../../lib/describe.js";
import { fill, h } from "../../lib/dom.js";
import { href, remember } from "../../lib/routes.js";
import { modelFigures } from "../../parts/figures.js";
import { form, select, submitButton } from "../../parts/form.js";
import { awaited, button, card, empty, linkButton } from "../../parts/page.js";
import { fetchDiagnostics } from "./diagnostics.js";
import { effectCard, fetchEffects, importanceCard, sumCard } from "./effect-cards.js";

const PAGE = 12;

export async function effectsTab(tab) {
  const { model, run, query, signal } = tab;
  let limit = Math.max(PAGE, Number.parseInt(query.get("limit")) || 0);
  // One more tells whether there are more.
  const load = (most) => fetchEffects(model, { limit: most + 1 }, signal);
  const [first, diagnostics] = await Promise.all([
    load(limit),
    model.inputs.length === 1 && fetchDiagnostics(model, signal),
  ]);
  if (!first.effects?.length) {
    const why = first.why ?? "It has no inputs, so it predicts the same for every row.";
    const onward = linkButton(
      "See its fit and coefficients",
      href(["models", modelRef(model), "fit"]),
    );
    return [modelFigures(model, run), h("div", { class: "card" }, empty(why, onward))];
  }
  const fit = diagnostics && canDrawFit(model, diagnostics) && fitCard(model, diagnostics, signal);
  const [ranking, cards] = [h("div"), h("div", { class: "multiples" }, fit)];
  const more = form(showMore, {}, h("div", { class: "row pager" }, submitButton("Show more", "")));

  async function show({ baseline, effects }, from) {
    const added = effects.slice(from, limit).map((effect) => effectCard(model, effect, signal));
    cards.append(...(await Promise.all(added)));
    fill(ranking, importanceCard(model, effects.slice(0, limit), baseline));
    more.hidden = effects.length <= limit;
  }

  async function showMore() {
    const from = limit;
    const answer = await load(2 * from);
    limit = 2 * from;
    remember({ limit });
    await show(answer, from);
  }

  await show(first, 0);
  const sums = h("div", { class: "stack" });
  const side = h(
    "div",
    { class: "stack" },
    model.inputs.length > 1 && combiner(tab, sums),
    ranking,
  );
  const charts = h("div", { class: "stack" }, sums, h("div", {}, cards, more));
  return [modelFigures(model, run), h("div", { class: "effects" }, side, charts)];
}

/** Lets the user choose some inputs, and draws the sum of their effects in `slot`. */
function combiner({ model, query, keep, signal }, slot) {
  const names = model.inputs.map(({ name }) => name);
  const choices = [["", "Add an input…"], ...names];
  const adder = select(choices, "", { "aria-label": "Add an input to combine" });
  const chips = h("div", { class: "contents" });
  let inputs = query.getAll("combine").filter((name) => names.includes(name));

  function choose(chosen) {
    inputs = [...new Set(chosen)];
    adder.value = "";
    keep({ combine: inputs });
    show();
  }

  function show() {
    const chip = (name) => button(`${name} ×`, () => choose(inputs.filter((one) => one !== name)));
    const draw = ({ effects }) => effects.map((effect) => sumCard(model, effect));
    fill(chips, inputs.map(chip));
    fill(slot, inputs.length > 0 && awaited(fetchEffects(model, { inputs }, signal).then(draw)));
  }

  adder.addEventListener("change", () => choose([...inputs, adder.value]));
  show();
  const hint = "Draw several inputs as one effect, such as all those of location.";
  return card({ title: "Combine inputs", hint }, h("div", { class: "row combiner" }, chips, adder));
}
