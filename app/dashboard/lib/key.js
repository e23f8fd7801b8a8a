// The API key lasts as long as the tab, unless the user asks to keep it.

const NAME = "fitline-key";

export function savedKey() {
  return sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME);
}

export function saveKey(key, { keep }) {
  forgetKey();
  (keep ? localStorage : sessionStorage).setItem(NAME, key);
}

export function forgetKey() {
  sessionStorage.removeItem(NAME);
  localStorage.removeItem(NAME);
}
