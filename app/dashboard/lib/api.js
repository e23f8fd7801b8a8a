// Calls to the public API. A path is a list of parts, such as ["runs", id, "costs"].

import { savedKey } from "./key.js";
import { pathAndQuery } from "./routes.js";

const ROOT = new URL("../../", import.meta.url);
const CREATING = ["datasets", "runs", "models"];

/**
 * A problem document, as an error. `status` is 0 when there was no answer, and `errors` has a
 * { field, detail } for each field at fault.
 */
export class Problem extends Error {
  constructor({ status = 0, code, detail, field, errors = field ? [{ field, detail }] : [] }) {
    super(detail);
    Object.assign(this, { status, code, field, errors });
  }

  get needsKey() {
    return this.status === 401 || this.code === "predict_only_key";
  }
}

let askForKey = async () => false;

/** `ask(refusal)` resolves to whether there is a new key, with which the call is made again. */
export function onKeyNeeded(ask) {
  askForKey = ask;
}

export function apiUrl(path, query) {
  return new URL(pathAndQuery(path, query), ROOT).href;
}

/** The response, if it is a success. */
export function request(method, path, { query, body, headers, signal } = {}) {
  return call(method, path, query, body, async (url, common) => {
    const options = { method, body, signal, headers: { ...common, ...headers } };
    const response = await fetch(url, options).catch(async (error) => {
      throw signal?.aborted ? error : await unanswered(body);
    });
    if (!response.ok) throw problemOf(response.status, await response.text());
    return response;
  });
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
  const attempt = (url, common) =>
    new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const sending = new XMLHttpRequest();
      sending.open("POST", url);
      const headers = { ...common, "Content-Type": "application/octet-stream" };
      for (const [name, value] of Object.entries(headers)) sending.setRequestHeader(name, value);
      sending.upload.onprogress = (event) => onProgress(event.loaded);
      sending.onerror = () => unanswered(file).then(reject);
      sending.onabort = () => reject(signal.reason);
      sending.onload = () => {
        if (sending.status < 300) resolve(JSON.parse(sending.responseText));
        else reject(problemOf(sending.status, sending.responseText));
      };
      signal.addEventListener("abort", () => sending.abort());
      sending.send(file);
    });
  return call("POST", path, query, file, attempt);
}

function call(method, path, query, body, attempt) {
  const url = apiUrl(path, query);
  const creates =
    method === "POST" && (CREATING.includes(path.join("/")) || path[2] === "derive");
  const content = body instanceof File ? [body.name, body.size, body.lastModified] : body;
  const run = (headers) => withKey((key) => attempt(url, { ...headers, ...key }));
  return creates ? once(`${url} ${content}`, run) : run({});
}

async function withKey(attempt) {
  for (;;) {
    const key = savedKey();
    try {
      return await attempt(key ? { Authorization: `Bearer ${key}` } : {});
    } catch (error) {
      if (!error.needsKey) throw error;
      // Another call may have asked for the key meanwhile.
      if (savedKey() === key && !(await askForKey(error))) throw error;
    }
  }
}

/** A request keeps its Idempotency-Key until it is answered, so that a retry makes no twin. */
async function once(description, attempt) {
  const name = `fitline-unanswered ${description}`;
  const key = sessionStorage.getItem(name) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  sessionStorage.setItem(name, key);
  try {
    const answer = await attempt({ "Idempotency-Key": key });
    sessionStorage.removeItem(name);
    return answer;
  } catch (error) {
    if (error.status >= 400 && error.status < 500) sessionStorage.removeItem(name);
    throw error;
  }
}

/** A browser will not read a file that has changed since it was chosen, and blames the network. */
async function unanswered(body) {
  try {
    if (body instanceof File) await body.slice(0, 1).arrayBuffer();
  } catch {
    const detail = `${body.name} has changed or moved since it was chosen. Choose it again.`;
    return new Problem({ code: "file_changed", detail });
  }
  const detail = "The service did not answer. Check that it is running, then try again.";
  return new Problem({ code: "unreachable", detail });
}

function problemOf(status, text) {
  // A proxy's error page is no problem document.
  const fallback = { code: "http_error", detail: `The answer had the HTTP status ${status}.` };
  // Whoever follows a link has no use for a route.
  const plain = (name, value) =>
    name === "detail" ? value.replace(/GET \S+ lists them/, "It may have been deleted") : value;
  try {
    return new Problem({ ...fallback, ...JSON.parse(text, plain), status });
  } catch {
    return new Problem({ ...fallback, status });
  }
}
