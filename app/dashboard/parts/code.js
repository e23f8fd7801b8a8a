// Text to copy, such as a request as `curl`.

import { apiUrl } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { savedKey } from "../lib/key.js";
import { button } from "./page.js";

export function codeBlock(text, label) {
  const code = h("pre", { tabindex: 0, role: "region", "aria-label": label }, text);
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from pages on plain HTTP.
      getSelection().selectAllChildren(code);
      copy.textContent = "Selected";
    }
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  });
  return h("div", { class: "code" }, code, copy);
}

/** The key is named by its variable, and never shown. */
export function curlBlock(path, body) {
  const lines = [
    `curl ${shellQuoted(apiUrl(path))}`,
    savedKey() && '-H "Authorization: Bearer $FITLINE_KEY"',
    `-d ${shellQuoted(`{\n    ${jsonFields(body).join(",\n    ")}\n  }`)}`,
  ];
  return codeBlock(lines.filter(Boolean).join(" \\\n  "), "The request as curl");
}

/** An object's fields as JSON, with spaces at which a long line can wrap. Null is the default. */
function jsonFields(object) {
  return Object.entries(object)
    .filter(([, value]) => value !== undefined && value !== null)
    .map(([name, value]) => `${JSON.stringify(name)}: ${json(value)}`);
}

function json(value) {
  if (Array.isArray(value)) return `[${value.map(json).join(", ")}]`;
  return value instanceof Object ? `{${jsonFields(value).join(", ")}}` : JSON.stringify(value);
}

function shellQuoted(text) {
  return /^[\w:/.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
