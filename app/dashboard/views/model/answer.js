// The answer to a form, which is never shown beside inputs other than its own.

import { fill, h } from "../../lib/dom.js";

/**
 * `ask()` shows what `load(signal)` resolves to. `clear`, for the form's `oninput`, takes it away,
 * and drops one that is still on its way.
 */
export function answerSlot(load, viewSignal, placeholder) {
  const element = h("div", { class: "stack", role: "status" }, placeholder);
  let asking = new AbortController();

  function clear() {
    asking.abort();
    asking = new AbortController();
    fill(element, placeholder);
  }

  async function ask() {
    clear();
    const signal = AbortSignal.any([viewSignal, asking.signal]);
    const content = await load(signal);
    signal.throwIfAborted();
    fill(element, content);
  }

  return { element, ask, clear };
}
