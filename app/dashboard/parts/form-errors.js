// Puts each of the service's errors beside its field, and in the words that the form uses.

import { fill, h } from "../lib/dom.js";
import { inFormWords } from "../lib/option-words.js";
import { notice, withCode } from "./page.js";

export function clearErrors(form) {
  form.querySelector(".form-error")?.remove();
  for (const slot of form.querySelectorAll(".field-error")) fill(slot);
  for (const control of form.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
}

/** An error that has no field here goes above the submit button's row. */
export function showErrors(form, error) {
  const all = [...form.querySelectorAll("[data-path]")];
  const fields = all.filter((one) => !one.hidden);
  const errors = error.errors?.length ? error.errors : [{ detail: error.message }];
  const byField = d3.group(errors, ({ field }) => field && fieldAt(fields, field));
  for (const [faulty, own] of byField) {
    const sentences = new Set(own.map(({ detail }) => inFormWords(detail, all.map(described))));
    const detail = [...sentences].slice(0, 3).join(" ");
    if (faulty) mark(faulty, detail);
    else showGeneral(form, detail);
  }
  const first = fields.find((one) => byField.has(one));
  if (first) controlOf(first).focus({ preventScroll: true });
  first?.scrollIntoView({ block: "center" });
}

function mark(field, detail) {
  fill(field.querySelector(".field-error"), withCode(detail));
  field.closest("details")?.setAttribute("open", "");
  controlOf(field).ariaInvalid = "true";
}

function showGeneral(form, detail) {
  const general = h("div", { class: "form-error" }, notice({ detail }, "bad"));
  form.querySelector("[type=submit]").closest(".row").before(general);
  general.scrollIntoView({ block: "nearest" });
}

function controlOf(field) {
  return field.querySelector("input, select, textarea");
}

/** The field that holds `path` (`inputs` for `inputs.2`), or else the first within it. */
function fieldAt(fields, path) {
  const isWithin = (inner, outer) => `${inner}.`.startsWith(`${outer}.`);
  const holders = fields.filter((one) => isWithin(path, one.dataset.path));
  const nearest = d3.greatest(holders, (one) => one.dataset.path.length);
  return nearest ?? fields.find((one) => isWithin(one.dataset.path, path));
}

/** A field's element, in the form that `inFormWords` takes. */
function described(field) {
  const choices = Array.from(controlOf(field).options ?? [], ({ value, text }) => [value, text]);
  return { ...field.dataset, label: field.querySelector(".label").textContent, choices };
}
