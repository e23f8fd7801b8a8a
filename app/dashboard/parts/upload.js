// A drop zone that makes a dataset, with the options for a file that is ambiguous.

import { Problem, upload } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { go, href } from "../lib/routes.js";
import { field, form, select, submitButton, textInput } from "./form.js";
import { button } from "./page.js";

const OPTIONS = [
  {
    path: "delimiter",
    label: "Delimiter",
    choices: ["comma", "semicolon", "tab", "bar", "space"],
  },
  {
    path: "decimal",
    label: "Decimal mark",
    choices: [
      [".", "Point: 1,234.5"],
      [",", "Comma: 1.234,5"],
    ],
  },
  {
    path: "date_order",
    label: "Date order",
    choices: [
      ["dmy", "Day first: 31/12/2024"],
      ["mdy", "Month first: 12/31/2024"],
    ],
  },
  {
    path: "header",
    label: "First row",
    choices: [
      ["true", "Column names"],
      ["false", "Data"],
    ],
  },
  { path: "skip_rows", label: "Lines above the table" },
  { path: "encoding", label: "Encoding", hint: "Such as `utf-8` or `cp1252`." },
  { path: "sheet", label: "Sheet", hint: "Its name, or its place from 1." },
  { path: "missing", label: "Marks for missing", hint: "One a line, such as `-200`.", list: true },
  { path: "text", label: "Columns to keep as text", hint: "One a line.", list: true },
];

/** With `base`, the new dataset is that one's rows and then the file's. */
export function uploadForm({ base, signal }) {
  let file = null;
  let sending = null;
  const controls = OPTIONS.map(optionControl);
  const status = h("div", { class: "upload-status" });
  const retry = h("div", { class: "row", hidden: true }, submitButton("Upload again"));

  async function send() {
    if (!file) throw new Problem({ detail: "Choose a file first." });
    sending = new AbortController();
    const bar = h("progress", { max: file.size, value: 0, "aria-label": "Upload" });
    const amount = h("span", { class: "muted" });
    const cancel = button("Cancel", () => sending.abort());
    const name = h("strong", {}, file.name);
    fill(status, h("div", { class: "row" }, name, amount), bar, cancel);
    retry.hidden = true;

    function onProgress(sent) {
      bar.value = sent;
      amount.textContent = `${bytes(sent)} of ${bytes(file.size)}`;
      if (sent < file.size) return;
      bar.removeAttribute("value");
      amount.textContent = "Reading the table…";
    }

    try {
      // It goes on when the user looks at another view, as a large file takes a while.
      const options = { query: query(), signal: sending.signal, onProgress };
      const dataset = await upload(["datasets"], file, options);
      if (!signal.aborted) go(href(["datasets", dataset.id]));
    } catch (error) {
      fill(status, name);
      retry.hidden = false;
      throw error;
    }
  }

  function query() {
    if (base) return { name: base.name, extends: base.id };
    const chosen = OPTIONS.map(({ path, list }, index) => {
      const value = controls[index].value.trim();
      return [path, list ? value.split("\n") : value];
    });
    return { name: file.name.replace(/(\.\w+)?(\.gz)?$/, ""), ...Object.fromEntries(chosen) };
  }

  function choose(chosen) {
    if (element.ariaBusy) return;
    file = chosen;
    element.requestSubmit();
  }

  const fields = OPTIONS.map((option, index) => field(option, controls[index]));
  const options = h(
    "details",
    {},
    h("summary", {}, "Reading options"),
    h("div", { class: "fields" }, fields),
  );
  const formats = "CSV or other delimited text, gzipped or not; Excel; Parquet; Arrow; JSON";
  const zone = dropZone("Drop a table here, or choose a file", formats, choose);
  const element = form(send, { class: "stack" }, zone, status, !base && options, retry);
  return element;
}

function optionControl({ choices, list }) {
  if (choices) return select([["", "Detect"], ...choices], "");
  return list ? h("textarea", { rows: 2 }) : textInput("", { placeholder: "Detect" });
}

/** A real file input lies within, for the keyboard and for phones. */
function dropZone(prompt, hint, onFile) {
  const input = h("input", { type: "file", class: "unseen" });
  input.addEventListener("change", () => {
    const [file] = input.files;
    input.value = ""; // So that the same file can be chosen again.
    if (file) onFile(file);
  });
  const words = [h("strong", {}, prompt), h("span", { class: "hint" }, hint)];
  const zone = h("label", { class: "drop-zone" }, input, words);
  zone.addEventListener("dragover", () => zone.classList.add("active"));
  zone.addEventListener("dragleave", () => zone.classList.remove("active"));
  zone.addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("active");
    const [file] = event.dataTransfer.files;
    if (file) onFile(file);
  });
  return zone;
}
