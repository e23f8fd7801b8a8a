import { percent } from "../lib/format.js";
import { badge } from "./page.js";

const TONES = { running: "busy", succeeded: "good", failed: "bad" };

/** The status, or the more telling thing that lies behind it. */
export function runBadge(run) {
  if (run.error?.code === "diverged") return badge("diverged", "bad");
  if (run.status === "succeeded" && !run.converged) return badge("not converged", "warn");
  const share = run.status === "running" ? ` ${percent(run.progress)}` : "";
  return badge(run.status + share, TONES[run.status]);
}
