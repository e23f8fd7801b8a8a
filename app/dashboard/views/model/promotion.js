// Making a version the live one, and what its callers will notice.

import { get, send } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { h } from "../../lib/dom.js";
import { go } from "../../lib/routes.js";
import { formDialog } from "../../parts/confirm.js";
import { button, errorNotice, notices } from "../../parts/page.js";

// The warnings of a run that cast doubt on its predictions.
const DOUBTS = ["not_converged", "perfect_fit", "separation"];

// What the service said of the last promotion, until a page has shown it.
let unshown = [];

export function promoteButton(model) {
  const words = { title: `Make ${modelRef(model)} the live version?`, label: "Promote" };
  const consequence = `Within a second, callers who name ${model.name} get its predictions.`;

  async function promote() {
    const path = ["models", model.name, "live"];
    const { warnings } = await send("PUT", path, { version: model.version });
    // Those of the version itself come first.
    unshown = warnings.slice(model.warnings.length);
    go();
  }

  async function risks() {
    const live = await get(["models", model.name]);
    const doubts = model.warnings.filter(({ code }) => DOUBTS.includes(code));
    return notices([...doubts, ...changes(live, model)]);
  }

  let isAsking = false;
  return button("Promote", async () => {
    if (isAsking) return;
    isAsking = true;
    await formDialog(words, promote, h("p", {}, consequence), await risks().catch(errorNotice));
    isAsking = false;
  });
}

function changes(live, model) {
  const known = new Set(live.inputs.map(({ name }) => name));
  const added = model.inputs.map(({ name }) => name).filter((name) => !known.has(name));
  const listed = added.slice(0, 5).join(", ") + (added.length > 5 ? " and more" : "");
  const ref = modelRef(live);
  const details = [
    live.target !== model.target && `It predicts ${model.target}, and ${ref} ${live.target}.`,
    live.task !== model.task && `It is a ${model.task}, and ${ref} a ${live.task}.`,
    added.length > 0 && `It reads inputs that ${ref} does not: ${listed}.`,
  ];
  return details.filter(Boolean).map((detail) => ({ detail }));
}

/** Why a version that its run was to promote is not live, and what the last promotion changed. */
export function promotionNotices(model, run) {
  const isHeldBack = !model.live && run?.promotion?.promoted === false;
  const held = isHeldBack ? [{ code: "not_promoted", detail: run.promotion.reason }] : [];
  return notices([...held, ...unshown.splice(0)]);
}
