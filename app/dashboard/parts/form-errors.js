// Puts each of the service's errors beside its field, and in the words that the form uses.

import { fill, h } from "../lib/dom.js";
import { notice, withCode } from "./page.js";

// How the service names an option: `validation.folds`, "missing": "impute", or `date_order=dmy`.
const MENTION = /`([\w.]+)`|"([\w.]+)": (?:"([^"]+)"|([\w.]*\w))|`(\w+)=([^`]+)`/g;
// Such as "validation": {"holdout": 0.2}.
const NESTED = /"(\w+)": \{"(\w+)": ([^,{}]+)\}/g;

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
    const sentences = new Set(own.map(({ detail }) => inFormWords(detail, all)));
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

function inFormWords(detail, fields) {
  return detail.replace(NESTED, '"$1.$2": $3').replace(MENTION, (mention, ...groups) => {
    const [name, value] = groups.slice(0, 6).filter(Boolean);
    const field = fields.find((one) => isCalled(one, name));
    if (field) {
      const label = field.querySelector(".label").textContent;
      return value ? `“${label}: ${choiceText(field, value) ?? value}”` : `“${label}”`;
    }
    // It may be one field's choice, such as `closed_form`.
    const choices = value ? [] : fields.flatMap((one) => choiceText(one, name) ?? []);
    return choices.length === 1 ? `“${choices[0]}”` : mention;
  });
}

/** `featurizer.kind` is the featurizer, and `featurizer.hidden.1` is one of the layers. */
function isCalled({ dataset: { path, alias } }, name) {
  const plain = (dotted) => `.${dotted.replace(/\.(kind|\d+)$/, "")}`;
  return alias === name || plain(path).endsWith(plain(name));
}

function choiceText(field, value) {
  const option = [...(controlOf(field).options ?? [])].find((one) => one.value === value);
  return option?.text.split(":")[0];
}
