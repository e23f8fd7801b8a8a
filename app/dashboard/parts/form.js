// Labelled controls, and forms.

import { h, newId } from "../lib/dom.js";
import { clearErrors, showErrors } from "./form-errors.js";
import { withCode } from "./page.js";

/** `path` is the request field that it sets, as a problem document names it; `alias` another. */
export function field({ label, hint, path, alias }, control) {
  control.id ||= newId();
  const [hintId, errorId] = [newId(), newId()];
  control.setAttribute("aria-describedby", `${errorId} ${hintId}`);
  const isGroup = control.role === "group";
  const name = h(isGroup ? "span" : "label", { class: "label", id: newId() }, label);
  if (isGroup) control.setAttribute("aria-labelledby", name.id);
  else name.htmlFor = control.id;
  return h(
    "div",
    { class: "field", "data-path": path, "data-alias": alias },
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

/** A form that awaits `action`, once at a time, and shows what it throws. */
export function form(action, attributes, ...content) {
  const element = h("form", { novalidate: true, ...attributes }, content);
  element.addEventListener("keydown", (event) => {
    const isChoosing = ["search", "checkbox", "radio"].includes(event.target.type);
    if (event.key === "Enter" && isChoosing) event.preventDefault();
  });
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    // A view is busy too, from when an action leads away from it until the next one is shown.
    if (element.closest("[aria-busy]")) return;
    clearErrors(element);
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      if (error.name !== "AbortError") showErrors(element, error);
    } finally {
      element.ariaBusy = null;
    }
  });
  return element;
}

/** Text that is no number is sent as it is, so that the service can say what is wrong. */
export function numberOrText(text) {
  // The dashboard's own tables write a true minus sign, which users copy.
  const value = Number(text.replace("−", "-"));
  return text.trim() !== "" && Number.isFinite(value) ? value : text.trim();
}
