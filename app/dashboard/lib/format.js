// Numbers and times for reading. An undefined number is a dash.

export const NONE = "–";
export const DAY_MS = 86_400_000;

const whole = d3.format(",.0f");

/** Large numbers keep all of their whole part: 293,237 and not 293,200. */
export function number(value, digits = 4) {
  if (value === null || value === undefined) return NONE;
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) return scientific(value, digits);
  return size >= 10 ** (digits - 1) ? whole(value) : d3.format(`,.${digits}~r`)(value);
}

function scientific(value, digits) {
  return d3
    .format(`.${digits - 1}~e`)(value)
    .replace("+", "");
}

/** A value from a table has no thousands separators, as it may be a year or a zip code. */
export function cellNumber(value) {
  return number(value, 5).replaceAll(",", "");
}

/** For an axis, where room is short: 1.5M, 0.02, 2e9. Years stay as they are. */
export function tick(value) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e9)) return scientific(value, 5);
  return size >= 1e4 ? d3.format(".5~s")(value) : d3.format(".6~r")(value);
}

export function pValue(value) {
  return value !== null && value < 1e-4 ? "< 0.0001" : number(value, 2);
}

export function percent(share) {
  if (share === null || share === undefined) return NONE;
  return share > 0 && share < 0.001 ? "< 0.1%" : d3.format(".1~%")(share);
}

export function count(amount, noun, plural = `${noun}s`) {
  return `${whole(amount)} ${amount === 1 ? noun : plural}`;
}

export function bytes(amount) {
  return d3
    .format(".3~s")(amount)
    .replace(/[a-z]?$/i, " $&B");
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** When something happened, on the reader's clock. */
export function moment(iso) {
  return localTime.format(new Date(iso));
}

/** A timestamp in a table, which is in UTC. Midnight is left out. */
export function timestamp(iso) {
  return iso.replace(/T00:00:00(\.0+)?Z$/, "");
}

/** A time of day (in hours) or a duration (in seconds) as a file would write it, or else null. */
export function clockText(value, format) {
  const scale = { time_of_day: 3600, duration: 1 }[format];
  if (!scale || typeof value !== "number" || value < 0) return null;
  const total = Math.round(value * scale * 1000) / 1000;
  const [hours, minutes, seconds] = [total / 3600, (total / 60) % 60, total % 60];
  const parts = [Math.floor(hours), Math.floor(minutes), Number(seconds.toFixed(3))];
  if (format === "duration") {
    return parts.flatMap((part, at) => (part ? part + "hms"[at] : [])).join(" ") || "0s";
  }
  const shown = seconds ? parts : parts.slice(0, 2);
  return shown.map((part) => (part < 10 ? `0${part}` : part)).join(":");
}

/** `not_converged` is "Not converged". */
export function sentenceCase(code) {
  return code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");
}

export function shortId(id) {
  return /^[0-9a-f]+$/.test(id) ? id.slice(0, 8) : id;
}
