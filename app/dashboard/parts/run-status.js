import { get, nullIfGone } from "../lib/api.js";
import { percent } from "../lib/format.js";
import { badge } from "./page.js";

const TONES = { running: "busy", succeeded: "good", failed: "bad" };

/** Null if it has been deleted, even where its name has been used again. */
export async function modelOf(run, signal) {
  const model = run.model && (await get(["models", run.model], { signal }).catch(nullIfGone));
  return model?.run === run.id ? model : null;
}

/** The status, or the more telling thing that lies behind it. */
export function runBadge(run) {
  if (run.error?.code === "diverged") return badge("diverged", "bad");
  if (run.status === "succeeded" && !run.converged) return badge("not converged", "warn");
  if (run.promotion?.promoted === false) return badge("not promoted", "warn");
  const share = run.status === "running" ? ` ${percent(run.progress)}` : "";
  return badge(run.status + share, TONES[run.status]);
}
