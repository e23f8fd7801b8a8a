// Dialogs, and the button that deletes.

import { request } from "../lib/api.js";
import { h, newId } from "../lib/dom.js";
import { go } from "../lib/routes.js";
import { form, submitButton } from "./form.js";
import { button } from "./page.js";

/** Resolves to whether `action` was done. If it fails, the dialog stays and says why. */
export function formDialog({ title, label, kind = "primary" }, action, ...content) {
  const titleId = newId();
  const close = () => dialog.close();
  const inner = form(
    () => action().then(() => dialog.close("done")),
    { class: "stack" },
    h("h2", { id: titleId }, title),
    content,
    h("div", { class: "row end" }, button("Not now", close), submitButton(label, kind)),
  );
  const dialog = h("dialog", { "aria-labelledby": titleId }, inner);
  addEventListener("hashchange", close, { once: true });
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    });
  });
}

/** Asks first, deletes what is at the API's `path`, then shows the view at `next`. */
export function deleteButton({ name, consequence, path, next }) {
  const words = { title: `Delete ${name}?`, label: "Delete", kind: "danger" };
  const remove = () => request("DELETE", path).then(() => go(next));
  return button("Delete", () => formDialog(words, remove, h("p", {}, consequence)));
}
