// Asks for a key whenever the service wants one. The page beneath stays as it is.

import { Problem } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { savedKey, saveKey } from "../lib/key.js";
import { formDialog } from "./confirm.js";
import { checkbox, field } from "./form.js";
import { notice } from "./page.js";

let asking = null;

/** Resolves to whether a key was given. Calls that are refused together share one prompt. */
export function askForKey(refusal) {
  asking ??= prompt(refusal).finally(() => (asking = null));
  return asking;
}

function prompt(refusal) {
  const key = h("input", { type: "password", autocomplete: "off", autofocus: true });
  const keep = checkbox(false);

  async function save() {
    // Anything else cannot go in a header.
    if (!/^[ -~]+$/.test(key.value.trim())) {
      throw new Problem({ field: "key", detail: "Type a key, in plain ASCII characters." });
    }
    saveKey(key.value.trim(), { keep: keep.checked });
  }

  const detail = refusal.status === 401 ? "That key is not known." : refusal.message;
  const hint = "One of the keys in the service's `FITLINE_API_KEYS`.";
  return formDialog(
    { title: "This service needs a key", label: "Continue" },
    save,
    savedKey() !== null && notice({ detail }, "bad"),
    field({ label: "API key", hint, path: "key" }, key),
    field({ label: "Keep it in this browser after the tab is closed" }, keep),
  );
}
