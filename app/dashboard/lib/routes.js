// A view's whole state is in the address after `#`, so that any link can be shared.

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
  history.replaceState(history.state, "", href(parts, { ...present, ...changes }));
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
