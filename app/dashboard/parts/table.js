// Tables. A column is { title, cell(row), kind, sortBy(row) }, of which the last two are optional.
// `kind` is its cells' class: "number" aligns right, and "optional" hides on a phone.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { currentRoute, remember } from "../lib/routes.js";
import { form, submitButton, textInput } from "./form.js";
import { button } from "./page.js";

const LIST_PAGE = 25;
const LONGEST_PAGE = 1000;

export function table(label, columns, rows) {
  const heading = ({ title, kind, order }) =>
    h("th", { scope: "col", class: kind, "aria-sort": order }, title);
  const head = h("thead", {}, h("tr", {}, columns.map(heading)));
  const body = h("tbody", {}, tableRows(columns, rows));
  // Focusable, so that the keyboard can scroll a wide one.
  const frame = { class: "table", tabindex: 0, role: "region", "aria-label": label };
  return h("div", frame, h("table", {}, head, body));
}

function tableRows(columns, rows) {
  const cells = (row) => columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row)));
  return rows.map((row) => h("tr", {}, cells(row)));
}

/**
 * One of the API's lists, a page at a time. Null when the list is empty.
 * The address says how many are shown, so that Back finds the place again.
 */
export async function listTable({ label, columns, path, query, signal, onItems }) {
  let next = null;

  async function nextItems(limit = LIST_PAGE) {
    const page = await get(path, { query: { ...query, limit, after: next }, signal });
    next = page.next;
    onItems?.(page.items);
    return page.items;
  }

  async function showMore() {
    const rows = tableRows(columns, await nextItems());
    element.querySelector("tbody").append(...rows);
    rows[0]?.querySelector("a")?.focus();
    more.hidden = !next;
    remember({ shown: element.querySelector("tbody").rows.length });
  }

  const shown = parseInt(currentRoute().query.get("shown")) || 0;
  const items = await nextItems(Math.min(Math.max(shown, LIST_PAGE), LONGEST_PAGE));
  if (!items.length) return null;
  const element = table(label, columns, items);
  const moreRow = h("div", { class: "row pager" }, submitButton("Show more", ""));
  const more = form(showMore, { hidden: !next }, moreRow);
  return h("div", {}, element, more);
}

/** Previous and Next. `update` says what is shown, and `onMove` is told where to go. */
export function pager(size, onMove, firstNumber = 1) {
  let [start, total] = [0, 0];
  const previous = button("Previous", () => start > 0 && onMove(Math.max(0, start - size)));
  const next = button("Next", () => start + size < total && onMove(start + size));
  const place = h("span", { class: "muted", role: "status" });
  const element = h("div", { class: "row pager" }, place, previous, next);

  function update(newStart, newTotal) {
    [start, total] = [newStart, newTotal];
    const end = Math.min(start + size, total);
    const [first, last] = [start, end - 1].map((index) => number(index + firstNumber));
    place.textContent = `${first}–${last} of ${number(total)}`;
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    previous.ariaDisabled = String(start === 0);
    next.ariaDisabled = String(end === total);
    element.hidden = total <= size;
  }

  return { element, update };
}

/** Rows that are all at hand but may be thousands: found by `nameOf(row)`, sorted and paged. */
export function browsableTable({ label, columns, rows, nameOf, size = 25 }) {
  const slot = h("div");
  const pages = pager(size, show);
  const finder = { type: "search", placeholder: "Find by name", "aria-label": `Find in ${label}` };
  const search = textInput("", { ...finder, class: "finder", oninput: () => show(0) });
  let sorting = {};

  function sortOn(column) {
    const order = sorting.column === column ? sorting.order : undefined;
    const nextOrder = { undefined: "descending", descending: "ascending" }[order];
    sorting = nextOrder ? { column, order: nextOrder } : {};
    show(0);
    slot.querySelectorAll("th")[columns.indexOf(column)].firstChild.focus();
  }

  function sortable(column) {
    if (!column.sortBy) return column;
    const order = sorting.column === column && sorting.order;
    return { ...column, order, title: button(column.title, () => sortOn(column), "sort") };
  }

  function show(start) {
    const wanted = search.value.trim().toLowerCase();
    const found = rows.filter((row) => nameOf(row).toLowerCase().includes(wanted));
    const { column, order } = sorting;
    const compare = (a, b) => d3[order](column.sortBy(a), column.sortBy(b));
    const shown = (column ? d3.sort(found, compare) : found).slice(start, start + size);
    const nothing = !found.length && h("p", { class: "empty" }, "No name matches.");
    fill(slot, table(label, columns.map(sortable), shown), nothing);
    pages.update(start, found.length);
  }

  show(0);
  return h("div", {}, rows.length > size && search, slot, pages.element);
}
