// Labelled controls, and forms that show the service's errors beside the field at fault.

import { fill, h, newId } from "../lib/dom.js";
import { errorNotice, withCode } from "./page.js";

/** `path` is the request field that it sets, as a problem document names it. */
export function field({ label, hint, path }, control) {
  control.id ||= newId();
  const [hintId, errorId] = [newId(), newId()];
  control.setAttribute("aria-describedby", `${errorId} ${hintId}`);
  const isGroup = control.role === "group";
  const name = h(isGroup ? "span" : "label", { class: "label", id: newId() }, label);
  if (isGroup) control.setAttribute("aria-labelledby", name.id);
  else name.htmlFor = control.id;
  return h(
    "div",
    { class: "field", "data-path": path },
    control.type === "checkbox" ? h("div", { class: "check" }, control, name) : [name, control],
    h("p", { class: "field-error", id: errorId, role: "alert" }),
    h("p", { class: "hint", id: hintId }, hint && withCode(hint)),
  );
}

export function textInput(value, attributes = {}) {
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return h("input", { type: "text", value: String(value ?? ""), ...plain, ...attributes });
}

export function checkbox(checked, attributes = {}) {
  return h("input", { type: "checkbox", checked: Boolean(checked), ...attributes });
}

/** Each choice is [value, label], or one string for both. */
export function select(choices, chosen, attributes = {}) {
  const options = choices.map((choice) => {
    const [value, label] = Array.isArray(choice) ? choice : [choice, choice];
    return h("option", { value, selected: value === chosen }, label);
  });
  return h("select", attributes, options);
}

/** A few choices, all in sight. */
export function segments(label, choices, chosen, onChange) {
  const name = newId();
  const segment = ([value, text]) => {
    const onchange = () => onChange(value);
    const radio = h("input", { type: "radio", name, checked: value === chosen, onchange });
    return h("label", {}, radio, text);
  };
  const group = { class: "segments", role: "radiogroup", "aria-label": label };
  return h("div", group, choices.map(segment));
}

export function submitButton(text, kind = "primary") {
  return h("button", { type: "submit", class: kind }, text);
}

/**
 * A form that awaits `action`, once at a time. An error goes beside its field or, with no such
 * field, above the submit button's row.
 */
export function form(action, attributes, ...content) {
  const element = h("form", { novalidate: true, ...attributes }, content);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    clearErrors(element);
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      if (error.name !== "AbortError") showError(element, error);
    } finally {
      element.ariaBusy = null;
    }
  });
  return element;
}

function clearErrors(element) {
  element.querySelector(".form-error")?.remove();
  for (const slot of element.querySelectorAll(".field-error")) fill(slot);
  for (const control of element.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
}

function showError(element, error) {
  const faulty = error.field && fieldAt(element, error.field);
  if (!faulty) {
    const general = h("div", { class: "form-error" }, errorNotice(error));
    element.querySelector("[type=submit]").closest(".row").before(general);
    general.scrollIntoView({ block: "nearest" });
    return;
  }
  fill(faulty.querySelector(".field-error"), withCode(error.message));
  faulty.closest("details")?.setAttribute("open", "");
  const control = faulty.querySelector("input, select, textarea");
  control.ariaInvalid = "true";
  control.focus({ preventScroll: true });
  faulty.scrollIntoView({ block: "center" });
}

/** The field in use that holds `path` (`inputs` for `inputs.2`), or else the first within it. */
function fieldAt(element, path) {
  const isWithin = (inner, outer) => `${inner}.`.startsWith(`${outer}.`);
  const fields = [...element.querySelectorAll("[data-path]:not([hidden])")];
  const holders = fields.filter((one) => isWithin(path, one.dataset.path));
  const nearest = d3.greatest(holders, (one) => one.dataset.path.length);
  return nearest ?? fields.find((one) => isWithin(one.dataset.path, path));
}

/** Text that is no number is sent as it is, so that the service can say what is wrong. */
export function numberOrText(text) {
  return text.trim() !== "" && Number.isFinite(Number(text)) ? Number(text) : text.trim();
}
