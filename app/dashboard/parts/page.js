// The pieces that every view is laid out with.

import { isExample } from "../lib/describe.js";
import { fill, h } from "../lib/dom.js";
import { sentenceCase } from "../lib/format.js";
import { inFormWords } from "../lib/option-words.js";

export function page({ title, badge, subtitle, actions }, ...content) {
  const heading = h(
    "div",
    { class: "page-title" },
    h("div", { class: "row" }, h("h1", {}, title), badge),
    subtitle && h("p", { class: "muted" }, dotted(subtitle)),
  );
  const head = h("div", { class: "page-head" }, heading, h("div", { class: "row" }, actions));
  return h("div", { class: "stack" }, head, content);
}

/** The items that are there, with dots between them. */
export function dotted(items) {
  return [items]
    .flat()
    .filter(Boolean)
    .map((item, index) => [index > 0 && " · ", item]);
}

export function card({ title, hint, actions }, ...content) {
  const heading = h("div", {}, h("h2", {}, title), hint && h("p", { class: "hint" }, hint));
  const head = h("div", { class: "card-head" }, heading, h("div", { class: "row" }, actions));
  return h("section", { class: "card" }, head, content);
}

/** Side by side where there is room. */
export function columns(...cards) {
  return h("div", { class: "columns" }, cards);
}

export function link(text, address) {
  return h("a", { href: address }, text);
}

export function linkButton(text, address, kind = "") {
  return h("a", { href: address, class: `button ${kind}` }, text);
}

export function button(text, onclick, kind = "") {
  return h("button", { type: "button", class: kind, onclick }, text);
}

/** `tone` is "good", "warn", "bad", "busy" or "plain". */
export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

export function exampleBadge(thing) {
  return isExample(thing) && [" ", badge("example")];
}

/** Large figures, each { label, value, note }. */
export function stats(items) {
  const stat = ({ label, value, note }) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, value), note && h("dd", { class: "hint" }, note));
  return h("dl", { class: "stats" }, items.filter(Boolean).map(stat));
}

export function empty(text, action) {
  return h("div", { class: "empty" }, h("p", {}, withCode(text)), action);
}

export function loading() {
  return h("p", { class: "loading", role: "status" }, "Loading…");
}

/** A note, a warning or a run's error. */
export function notice({ code, detail }, tone = "warn") {
  const role = tone === "bad" && "alert";
  const name = code && h("strong", {}, `${sentenceCase(code)}. `);
  return h("p", { class: `notice ${tone}`, role }, name, withCode(inFormWords(detail)));
}

/** Many notes are folded away, so that they do not bury the page. */
export function notices(notes, tone = "warn") {
  const all = notes.map((note) => notice(note, tone));
  if (all.length <= 3) return all;
  const summary = h("summary", {}, `${all.length - 2} more`);
  const rest = h("details", {}, summary, h("div", { class: "stack" }, all.slice(2)));
  return [all.slice(0, 2), rest];
}

export function errorNotice(error) {
  return notice({ detail: error.message }, "bad");
}

/** Stands in for content that is on its way, so that the rest of a view need not wait. */
export function awaited(promise) {
  const slot = h("div", {}, loading());
  promise.catch(errorNotice).then((content) => fill(slot, content));
  return slot;
}

/** The service's messages put code in backticks. */
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}
