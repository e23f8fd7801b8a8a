// Takes the place of any view for which the service wants a key.

import { Problem } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { savedKey, saveKey } from "../lib/key.js";
import { checkbox, field, form, submitButton } from "./form.js";
import { notice, page } from "./page.js";

export function keyPrompt(refusal, onSaved) {
  const key = h("input", { type: "password", autocomplete: "off", autofocus: true });
  const keep = checkbox(false);

  async function save() {
    // Anything else cannot go in a header.
    if (!/^[ -~]+$/.test(key.value.trim())) {
      throw new Problem({ field: "key", detail: "Type a key, in plain ASCII characters." });
    }
    saveKey(key.value.trim(), { keep: keep.checked });
    await onSaved();
  }

  const detail = refusal.status === 401 ? "That key is not known." : refusal.message;
  const hint = "One of the keys in the service's `FITLINE_API_KEYS`.";
  const prompt = form(
    save,
    { class: "card stack" },
    savedKey() !== null && notice({ detail }, "bad"),
    field({ label: "API key", hint, path: "key" }, key),
    field({ label: "Keep it in this browser after the tab is closed" }, keep),
    h("div", { class: "row" }, submitButton("Continue")),
  );
  return h("div", { class: "narrow" }, page({ title: "This service needs a key" }, prompt));
}
