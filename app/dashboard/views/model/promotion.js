// Making a version the live one, and what its callers will notice.

import { send } from "../../lib/api.js";
import { modelRef } from "../../lib/describe.js";
import { h } from "../../lib/dom.js";
import { go } from "../../lib/routes.js";
import { formDialog } from "../../parts/confirm.js";
import { button, errorNotice, notice } from "../../parts/page.js";

// The warnings of a run that cast doubt on its predictions.
const DOUBTS = ["not_converged", "perfect_fit", "separation", "implausible_fit"];

export function promoteButton(model) {
  const words = { title: `Make ${modelRef(model)} the live version?`, label: "Promote" };
  const consequence = `Within a second, callers who name ${model.name} get its predictions.`;
  const put = (options) =>
    send("PUT", ["models", model.name, "live"], { version: model.version, ...options });

  async function risks() {
    const { warnings } = await put({ dry_run: true });
    // The version's own warnings come first, and then what its callers will notice.
    const changes = warnings.slice(model.warnings.length);
    const doubts = model.warnings.filter(({ code }) => DOUBTS.includes(code));
    return [...doubts, ...changes].map((warning) => notice(warning));
  }

  let isAsking = false;
  return button("Promote", async () => {
    if (isAsking) return;
    isAsking = true;
    const promote = () => put().then(() => go());
    await formDialog(words, promote, h("p", {}, consequence), await risks().catch(errorNotice));
    isAsking = false;
  });
}

/** Says why a version that its run was to promote is not live. */
export function heldBackNotice(model, run) {
  const isHeldBack = !model.live && run?.promotion?.promoted === false;
  return isHeldBack && notice({ code: "not_promoted", detail: run.promotion.reason });
}
