// Follows a run's server-sent events with `fetch`, as EventSource cannot send a key.

import { request } from "./api.js";
import { sleep } from "./timing.js";

const RETRY_MS = 1000;

/**
 * Calls `onChange({ run, points, isConnected })` as the run goes on, and resolves at its end.
 * A broken stream is taken up again after the last point.
 */
export async function followRun(run, signal, onChange) {
  const state = { run, points: [], isConnected: true };
  let lastId = "";
  while (!signal.aborted) {
    try {
      const headers = lastId ? { "Last-Event-ID": lastId } : {};
      const response = await request("GET", ["runs", run.id, "events"], { headers, signal });
      state.isConnected = true;
      for await (const events of eventBatches(response)) {
        for (const event of events) apply(state, event);
        lastId = events.findLast((event) => event.id)?.id ?? lastId;
        onChange(state);
        if (events.at(-1)?.event === "end") return;
      }
    } catch (error) {
      if (error.status >= 400 && error.status < 500) throw error;
    }
    state.isConnected = false;
    if (!signal.aborted) onChange(state);
    await sleep(RETRY_MS);
  }
}

function apply(state, { event, data }) {
  const value = JSON.parse(data);
  if (event === "cost") {
    state.points.push(value);
  } else if (event === "progress") {
    state.run = { ...state.run, ...value };
  } else if (event === "status" || event === "end") {
    if (value.attempt !== state.run.attempt) state.points = [];
    state.run = value;
  }
}

/** The whole events in each piece that arrives, as { event, id, data }. */
async function* eventBatches(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) return;
    const blocks = (unfinished + value).split("\n\n");
    unfinished = blocks.pop();
    yield blocks.map(fieldsOf).filter((fields) => fields.data);
  }
}

function fieldsOf(block) {
  const lines = block.matchAll(/^(event|id|data): ?(.*)$/gm);
  return Object.fromEntries(Array.from(lines, ([, name, value]) => [name, value]));
}
