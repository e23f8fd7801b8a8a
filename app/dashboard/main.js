// Shows the view that the address names. A view is an async function of
// { parts, query, signal } that returns a node; `signal` aborts when the user leaves it.

import { onKeyNeeded } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { forgetKey, savedKey } from "./lib/key.js";
import { setUsualFields } from "./lib/option-words.js";
import { currentRoute, href, SHOWN } from "./lib/routes.js";
import { setUpTheme } from "./lib/theme.js";
import { askForKey } from "./parts/key-prompt.js";
import { button, empty, errorNotice, linkButton, loading, page } from "./parts/page.js";
import { READING_FIELDS } from "./parts/reading-options.js";
import { compareView } from "./views/compare.js";
import { datasetView } from "./views/dataset/index.js";
import { datasetsView } from "./views/datasets.js";
import { modelView } from "./views/model/index.js";
import { modelsView } from "./views/models.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";
import { runFields } from "./views/train/fields.js";
import { trainView } from "./views/train/index.js";

// By the address's first part: `view` shows it alone, and `item` shows it with an id after it.
const ROUTES = new Map([
  ["datasets", { section: "datasets", view: datasetsView, item: datasetView }],
  ["train", { section: "runs", view: trainView }],
  ["runs", { section: "runs", view: runsView, item: runView }],
  ["compare", { section: "runs", view: compareView }],
  ["models", { section: "models", view: modelsView, item: modelView }],
]);
// A quicker answer replaces the old view with no flash in between.
const PATIENCE_MS = 200;

const main = document.querySelector("main");
const forgetButton = document.querySelector("#forget-key");
// How far each entry of the browser's history was scrolled, for Back.
const scrolls = new Map();
let entry = null;
let visit = new AbortController();

async function show({ moveFocus }) {
  scrolls.set(entry, scrollY);
  entry = history.state ?? Math.random();
  history.replaceState(entry, "");
  main.ariaBusy = "true";
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const {
    parts: [first = "datasets", ...parts],
    query,
  } = currentRoute();
  const route = ROUTES.get(first);
  const view = (parts.length ? route?.item : route?.view) ?? missingView;
  markSection(route?.section);

  const timer = setTimeout(() => signal.aborted || main.replaceChildren(loading()), PATIENCE_MS);
  const content = await view({ parts, query, signal }).catch(failedView);
  clearTimeout(timer);
  if (signal.aborted) return;

  const focusedId = document.activeElement?.id;
  main.replaceChildren(content);
  main.ariaBusy = null;
  document.title = `${main.querySelector("h1").textContent} · fitline`;
  // A tab or a filter that is in the new view too keeps the focus, and the page its place.
  const kept = focusedId && main.querySelector(`#${CSS.escape(focusedId)}`);
  const target = kept || main.querySelector("[autofocus]") || (moveFocus && main);
  // A refused upload that has moved to the tray keeps the focus on its faulty field.
  const isCorrecting = document.activeElement?.matches("#tray [aria-invalid]");
  if (target && !isCorrecting) target.focus({ preventScroll: true });
  if (!kept) scrollTo(0, scrolls.get(entry) ?? 0);
  dispatchEvent(new Event(SHOWN));
}

function markSection(section) {
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
  }
}

async function missingView() {
  const home = linkButton("Go to the datasets", href(["datasets"]));
  return page({ title: "Not found" }, empty("The dashboard has no page at this address.", home));
}

function failedView(error) {
  const again = () => show({ moveFocus: true });
  if (error.needsKey) return page({ title: "No key" }, h("p", {}, button("Give a key", again)));
  const isGone = error.status === 404;
  const wayOut = isGone
    ? linkButton("Back to the list", href(currentRoute().parts.slice(0, 1)))
    : button("Try again", again);
  const title = isGone ? "Not found" : "This page could not be loaded";
  return page({ title }, errorNotice(error), h("p", {}, wayOut));
}

forgetButton.hidden = !savedKey();
history.scrollRestoration = "manual";
onKeyNeeded((refusal) => askForKey(refusal).finally(() => (forgetButton.hidden = !savedKey())));
setUsualFields({ run: runFields(), reading: READING_FIELDS });
setUpTheme(document.querySelector("#theme"));
document.querySelector("#skip").addEventListener("click", () => main.focus());
forgetButton.addEventListener("click", () => {
  forgetKey();
  forgetButton.hidden = true;
  show({ moveFocus: true });
});
// A file dropped beside the drop zone would otherwise replace the page.
for (const name of ["dragover", "drop"]) {
  addEventListener(name, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
addEventListener("hashchange", () => show({ moveFocus: true }));
show({ moveFocus: false });
