// A drop zone that makes datasets. Each file has a form of its own, with its own reading options.

import { request, upload } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { currentRoute, go, href } from "../lib/routes.js";
import { form, submitButton } from "./form.js";
import { button, link, notice } from "./page.js";
import { readingOptions } from "./reading-options.js";

const FORMATS = "CSV or other delimited text, Excel, Parquet, Arrow or JSON; compressed or not";
// With less than this left to send, the service may have it all before it hears of a cancel.
const UNDER_WAY_BYTES = 2 ** 20;

/** The window gets this event when an upload has made a dataset. */
export const UPLOADED = "fitline-uploaded";

// For each dataset that a file was added to in this tab, this holds the dataset that resulted.
const extensions = new Map();
let transfers = 0;

// Leaving the dashboard would end the uploads, so the browser asks first.
addEventListener("beforeunload", (event) => transfers > 0 && event.preventDefault());

/** With `base`, the new dataset is that one's rows and then each file's. */
export function uploadForm({ base, signal }) {
  const options = readingOptions("Reading options for the next file");
  const list = h("div", { class: "stack" });
  const jobs = new Set();
  const extended = new Set();
  let latest = null;
  let queue = Promise.resolve();

  /** Files go one at a time, so that each can extend what the one before it made. */
  function inTurn(work) {
    const result = queue.then(async () => {
      let target = base && (latest ?? base);
      // A refused file waits in the tray, and the next page may have added rows meanwhile.
      while (signal.aborted && extensions.has(target?.id)) target = extensions.get(target.id);
      latest = await work(target);
      if (target) extensions.set(target.id, latest);
      if (target) extended.add(href(["datasets", target.id]));
      return latest;
    });
    queue = result.catch(() => {});
    return result;
  }

  /** The page moves on to the result, so that it always shows what Add rows would extend. */
  function onSettled() {
    const open = [...jobs].filter((job) => job.element.isConnected && !job.isDone());
    const made = [...jobs].filter((job) => job.isDone());
    const mustMove = base
      ? extended.has(href(currentRoute().parts)) && open.every((job) => job.isRefused())
      : !signal.aborted && !open.length;
    if (!mustMove || !made.length) return;
    for (const job of made) job.element.remove();
    go(href(base || made.length === 1 ? ["datasets", latest.id] : ["datasets"]));
  }

  function add(files) {
    const typed = options.read();
    options.set({});
    for (const file of files) {
      const earlier = [...jobs].find((job) => job.isRefused() && job.name === file.name);
      const job = fileJob(file, inTurn, onSettled);
      const kept = earlier?.options.read() ?? {};
      earlier?.element.remove();
      jobs.add(job);
      list.append(job.element);
      job.options.set({ ...kept, ...typed });
      // The name may be another file's, so its options are not applied unseen.
      if (Object.keys(kept).length) job.hold("The options of the last try are kept. Check them.");
      else job.element.requestSubmit();
    }
  }

  // A large file takes a while, so it goes on, in sight, when the user looks at another view.
  signal.addEventListener("abort", () => {
    const focused = list.querySelector(":focus");
    document.querySelector("#tray").append(...list.children);
    focused?.focus();
  });
  const zone = dropZone("Drop a table here, or choose a file", FORMATS, add);
  return h("div", { class: "stack" }, zone, list, options.element);
}

function fileJob(file, inTurn, onSettled) {
  const options = readingOptions();
  const status = h("div", { class: "upload-status" });
  const name = h("strong", {}, file.name);
  const dismiss = () => button("Dismiss", () => element.remove(), "quiet");
  const again = h("div", { class: "row" }, submitButton("Upload again"), dismiss());
  const retry = h("div", { class: "stack" }, options.element, again);
  let isDone = false;

  function hold(detail) {
    fill(status, name, detail && notice({ detail }, "info"));
    retry.hidden = false;
  }

  async function send() {
    retry.hidden = true;
    transfers += 1;
    try {
      const transfer = transferOf(file, options.read());
      fill(status, name, transfer.elements);
      const dataset = await inTurn(transfer.start);
      const made = link(`Uploaded: ${count(dataset.rows, "row")}`, href(["datasets", dataset.id]));
      made.addEventListener("click", () => setTimeout(() => element.remove()));
      fill(status, h("div", { class: "row" }, name, made, dismiss()));
      isDone = true;
      dispatchEvent(new Event(UPLOADED));
    } catch (error) {
      hold(error.name === "AbortError" && "Cancelled. Nothing was kept.");
      throw error;
    } finally {
      transfers -= 1;
      onSettled();
    }
  }

  const element = form(send, { class: "card stack", "aria-label": file.name }, status, retry);
  const isRefused = () => element.isConnected && !retry.hidden;
  return { element, name: file.name, options, hold, isRefused, isDone: () => isDone };
}

/** One try: its progress, its Cancel button, and `start(base)`, which gives the dataset. */
function transferOf(file, options) {
  const sending = new AbortController();
  const bar = h("progress", { max: file.size, value: 0, "aria-label": "Upload" });
  const amount = h("span", { class: "muted" }, "Waiting…");
  let sent = null;
  let isCancelled = false;

  function onProgress(loaded) {
    sent = loaded;
    if (isCancelled) return;
    const isAll = sent >= file.size;
    amount.textContent = isAll ? "Reading the table…" : `${bytes(sent)} of ${bytes(file.size)}`;
    if (isAll) bar.removeAttribute("value");
    else bar.value = sent;
  }

  function cancel() {
    isCancelled = true;
    amount.textContent = "Cancelling…";
    if (sent === null || file.size - sent > UNDER_WAY_BYTES) sending.abort();
  }

  async function start(base) {
    const name = base ? base.name : file.name.replace(/(\.\w+)?(\.(gz|bz2|xz|zst|zip))?$/i, "");
    const query = { name, extends: base?.id, ...options };
    onProgress(0);
    const dataset = await upload(["datasets"], file, { query, signal: sending.signal, onProgress });
    if (!isCancelled) return dataset;
    await request("DELETE", ["datasets", dataset.id]);
    throw new DOMException("Cancelled", "AbortError");
  }

  return { elements: [bar, h("div", { class: "row" }, button("Cancel", cancel), amount)], start };
}

/** A real file input lies within, for the keyboard and for phones. */
function dropZone(prompt, hint, onFiles) {
  const input = h("input", { type: "file", multiple: true, class: "unseen" });
  input.addEventListener("change", () => {
    const files = [...input.files];
    input.value = ""; // So that the same file can be chosen again.
    if (files.length) onFiles(files);
  });
  const words = [h("strong", {}, prompt), h("span", { class: "hint" }, hint)];
  const zone = h("label", { class: "drop-zone" }, input, words);
  zone.addEventListener("dragover", () => zone.classList.add("active"));
  zone.addEventListener("dragleave", () => zone.classList.remove("active"));
  zone.addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("active");
    if (event.dataTransfer.files.length) onFiles([...event.dataTransfer.files]);
  });
  return zone;
}
