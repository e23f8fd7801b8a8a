// Buttons for what cannot be undone, or changes what callers get.

import { request } from "../lib/api.js";
import { h, newId } from "../lib/dom.js";
import { go } from "../lib/routes.js";
import { form, submitButton } from "./form.js";
import { button } from "./page.js";

/** Asks first. If `action` fails, the dialog stays and says why. */
export function confirmedButton({ label, question, consequence, kind = "primary" }, action) {
  return button(label, () => {
    const titleId = newId();
    const close = () => dialog.close();
    const content = form(
      () => action().then(close),
      { class: "stack" },
      h("h2", { id: titleId }, question),
      h("p", {}, consequence),
      h("div", { class: "row end" }, button("Not now", close), submitButton(label, kind)),
    );
    const onclose = () => dialog.remove();
    const dialog = h("dialog", { "aria-labelledby": titleId, onclose }, content);
    addEventListener("hashchange", close, { once: true });
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** Deletes what is at the API's `path`, then shows the view at `next`. */
export function deleteButton({ name, consequence, path, next }) {
  const words = { label: "Delete", question: `Delete ${name}?`, consequence, kind: "danger" };
  return confirmedButton(words, () => request("DELETE", path).then(() => go(next)));
}
