// Calls to the public API. A path is a list of parts, such as ["runs", id, "costs"].

import { savedKey } from "./key.js";
import { pathAndQuery } from "./routes.js";

const ROOT = new URL("../../", import.meta.url);

/** A problem document, as an error. `status` is 0 when there was no answer. */
export class Problem extends Error {
  constructor({ status = 0, code, detail, field }) {
    super(detail);
    Object.assign(this, { status, code, field });
  }
}

export function apiUrl(path, query) {
  return new URL(pathAndQuery(path, query), ROOT).href;
}

/** The response, if it is a success. */
export async function request(method, path, { query, body, headers, signal } = {}) {
  const options = { method, body, signal, headers: { ...keyHeader(), ...headers } };
  const response = await fetch(apiUrl(path, query), options).catch((error) => {
    throw signal?.aborted ? error : unreachable();
  });
  if (!response.ok) throw problemOf(response.status, await response.text());
  return response;
}

export async function get(path, options) {
  return (await request("GET", path, options)).json();
}

export async function send(method, path, json, options) {
  const headers = { "Content-Type": "application/json" };
  return (await request(method, path, { body: JSON.stringify(json), headers, ...options })).json();
}

/** For `.catch`, where something may have been deleted or may never have been there. */
export function nullIfGone(error) {
  if (error.status === 404) return null;
  throw error;
}

/** Posts a file. Unlike `fetch`, XMLHttpRequest tells how much of it has gone. */
export function upload(path, file, { query, signal, onProgress }) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", apiUrl(path, query));
    const headers = { ...keyHeader(), "Content-Type": "application/octet-stream" };
    for (const [name, value] of Object.entries(headers)) call.setRequestHeader(name, value);
    call.upload.onprogress = (event) => onProgress(event.loaded);
    call.onerror = () => reject(unreachable());
    call.onabort = () => reject(signal.reason);
    call.onload = () => {
      if (call.status < 300) resolve(JSON.parse(call.responseText));
      else reject(problemOf(call.status, call.responseText));
    };
    signal.addEventListener("abort", () => call.abort());
    call.send(file);
  });
}

function keyHeader() {
  const key = savedKey();
  return key ? { Authorization: `Bearer ${key}` } : {};
}

function unreachable() {
  const detail = "The service did not answer. Check that it is running, then try again.";
  return new Problem({ code: "unreachable", detail });
}

function problemOf(status, text) {
  // A proxy's error page is no problem document.
  const fallback = { code: "http_error", detail: `The answer had the HTTP status ${status}.` };
  try {
    return new Problem({ ...fallback, ...JSON.parse(text), status });
  } catch {
    return new Problem({ ...fallback, status });
  }
}
