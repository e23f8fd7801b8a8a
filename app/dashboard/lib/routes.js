// A view's whole state is in the address after `#`, so that any link can be shared.

/** The window gets this event when a view has written its options into the address. */
export const REMEMBERED = "fitline-remembered";
/** The window gets this event when a view has been put on the page. */
export const SHOWN = "fitline-shown";

/** `href(["runs"], { status: "failed" })` is `#/runs?status=failed`. */
export function href(parts, query = {}) {
  return `#/${pathAndQuery(parts, query)}`;
}

/** Empty options are left out, and a list repeats its option. */
export function pathAndQuery(parts, query = {}) {
  const pairs = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value !== null && value !== undefined && value !== "");
  const path = parts.map((part) => encodeURIComponent(part).replaceAll("%3A", ":")).join("/");
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const parts = path.split("/").filter(Boolean).map(decoded);
  return { parts, query: new URLSearchParams(query) };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** Shows that view, afresh if it is the present one. */
export function go(address = location.hash) {
  if (address !== location.hash) history.pushState(null, "", address);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** Writes options, and any other `parts`, into the address, without showing the view again. */
export function remember(changes, parts = currentRoute().parts) {
  const { query } = currentRoute();
  const present = Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));
  const options = { ...present, ...changes };
  history.replaceState(history.state, "", href(parts, options));
  sessionStorage.setItem(`fitline-view ${href(parts)}`, JSON.stringify(options));
  dispatchEvent(new Event(REMEMBERED));
}

/** The options that were last remembered for a view, in this tab of the browser. */
export function lastOptions(parts) {
  return JSON.parse(sessionStorage.getItem(`fitline-view ${href(parts)}`)) ?? {};
}

/** An option that holds a JSON object; null when it is absent or was cut short in a message. */
export function objectOption(query, name) {
  try {
    const value = JSON.parse(query.get(name));
    return typeof value === "object" ? value : null;
  } catch {
    return null;
  }
}
